"""A linear discriminant that is tuned and calibrated from the sums alone.

The estimation noise of a class mean adds to every image's distance from it. In a thousand
dimensions this biases predictions against rare classes, so the excess is estimated and subtracted.
Leaving a lesion out changes the covariance by one outer product, so leave-one-out estimates follow
from the spectrum, as in generalized cross-validation. docs/methods.md has the derivation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dermcil.learners.discriminant.domain_sums import ClassStatistics
from dermcil.learners.discriminant.eigensolver import compute_eigenpairs
from dermcil.learners.discriminant.packing import resize_columns
from dermcil.learners.discriminant.scatter import (
    Scatter,
    add_scatters,
    project_diagonals,
    split_rows,
)

SHRINKAGE_GRID = 2.0 ** np.arange(8, -13, -1)  # multiples of each feature's variance
MAX_LEVERAGE = 0.95  # above this leverage of a single lesion, the estimates are unstable
MIN_SEPARATION = 0.05  # in standard deviations; keeps the temperature positive
MIN_EIGENVALUE_RATIO = 1e-6  # to the largest; smaller ones of a Gram matrix are float32 noise
# Tuned only on the HAM10000 lesions with an even number
BALANCE_EXPONENT = 0.35  # a class's weight in the covariance is its lesion count to this power
SHRINKAGE_FRACTION = 0.5
MEAN_RATIO_FRACTION = 0.7 / 0.75  # of the pairs' mean temperature, which bounds the pooled one
LOGIT_SCALE, BLOCK_COUNT_EXPONENT, SEPARATION_RATIO_EXPONENT = 0.75, 0.19, 3
MAX_EFFECTIVE_BLOCKS = 8  # further blocks, as of a joined backbone, cancel no more error


@dataclass(frozen=True)
class Discriminant:
    """The solution for one block of d features and C classes.

    Attributes:
        center: Mean of the class means.
        weights: C × d coefficients of the scores.
        offsets: C intercepts of the scores.
        basis: d × k eigenvectors of the correlation matrix, divided by `deviation`. Its other
            eigenvalues are 0.
        eigenvalues: Their k eigenvalues.
        deviation: The d standard deviations.
        shrinkage: Value added to each eigenvalue.
        expected_distances: For each class, a new image's expected squared distance from its mean.
        means: C × d class means.
        lesion_variances: For each class, a new lesion's expected squared distance from its true
            mean.
        mean_variance: Their average, with the classes' weights in the covariance.
        temperature: Factor that converts half a squared distance to a score.
        corrected: Whether the scores subtract the noise of the class means.
    """

    center: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    basis: np.ndarray
    eigenvalues: np.ndarray
    deviation: np.ndarray
    shrinkage: float
    expected_distances: np.ndarray
    means: np.ndarray
    lesion_variances: np.ndarray
    mean_variance: float
    temperature: float
    corrected: bool

    @cached_property
    def whitening(self) -> np.ndarray:
        """A d × d float32 transform that whitens the shrunk covariance."""
        scales = (self.eigenvalues + self.shrinkage) ** -0.5
        if len(scales) == len(self.deviation):
            return self.basis * scales.astype(np.float32)
        null_scale, eigenvectors = self.shrinkage**-0.5, self.basis * self.deviation[:, None]
        whitening = self.basis * (scales - null_scale).astype(np.float32) @ eigenvectors.T
        whitening[np.diag_indices_from(whitening)] += null_scale / self.deviation
        return whitening

    @cached_property
    def whitened_means(self) -> np.ndarray:
        """The C × d class means after centering and whitening."""
        return (self.means - self.center) @ self.whitening

    @cached_property
    def precision(self) -> np.ndarray:
        """The d × d inverse of the shrunk covariance."""
        return self.whitening @ self.whitening.T

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Center and whiten the features `x`, in float32."""
        return (x - self.center).astype(np.float32) @ self.whitening

    def compute_trace(self, scatter: np.ndarray | Scatter) -> float:
        """Return the trace of the d × d `scatter` after whitening."""
        if isinstance(scatter, Scatter):
            return float(project_diagonals([scatter], self.whitening).sum())
        return float(np.einsum("ij,ij->i", scatter, self.precision).sum(dtype=np.float64))


@dataclass(frozen=True)
class LeaveOneOutEstimate:
    """Leave-one-out statistics at one shrinkage.

    Attributes:
        weights: C × d discriminant coefficients in the eigenbasis.
        excess: For each class, what the noise of its mean adds to a squared distance.
        leverage: Largest mean leverage of a lesion among the classes.
        loss: Logarithm of the sum, over class pairs, of Chernoff's bound on the error.
        temperature: Factor that converts margins to log-odds.
        separation: Margin of the most confusable pairs, in standard deviations.
    """

    weights: np.ndarray
    excess: np.ndarray
    leverage: float
    loss: float
    temperature: float
    separation: float


def _decompose_factor(rows: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, ...]:
    """Decompose `rows.T @ rows` through the smaller Gram matrix, in the span of both arguments.

    Returns:
        k eigenvalues, d × k eigenvectors, and in that basis `means` and the squares of `rows`.
    """
    values, left = compute_eigenpairs(rows @ rows.T)
    start = np.searchsorted(values, MIN_EIGENVALUE_RATIO * values.max(initial=0), "right")
    values, left = values[start:], left[:, start:]
    vectors = rows.T @ (left / np.sqrt(values))
    coordinates = means @ vectors
    null_vectors, null_coordinates = np.linalg.qr((means - coordinates @ vectors.T).T)
    width = len(values) + len(means)
    return (
        resize_columns(values, width),
        np.hstack([vectors, null_vectors]),
        np.hstack([coordinates, null_coordinates.T]),
        resize_columns(np.square(left) * values, width),
    )


class Spectrum:
    """Class statistics in the eigenbasis of the balanced correlation matrix.

    Args:
        lesions: Statistics with one sample for each lesion.
        views: Covariance among the images of one lesion.
        views_weight: Weight of `views` in the covariance.
    """

    def __init__(self, lesions: ClassStatistics, views: Scatter, views_weight: float) -> None:
        self.counts, self.center = lesions.counts, lesions.means.mean(axis=0)
        self.class_means, width = lesions.means, len(self.center)
        self.class_weights = (self.counts - 1) ** BALANCE_EXPONENT
        self.class_weights /= self.class_weights.sum() or 1
        scatters = [views, *lesions.scatters]
        weights = [views_weight, *self.class_weights / self.counts]
        covariance = add_scatters(map(Scatter.multiply, scatters, weights, strict=True), width)
        variance = covariance.compute_diagonal()
        floor = 0.01 * np.median(variance[variance > 0]) if variance.any() else 1
        self.deviation = deviation = np.sqrt(variance + floor).astype(np.float32)
        centered_means = (lesions.means - self.center).astype(np.float32)
        if views_weight and len(covariance.values) + len(centered_means) < width:
            values, vectors, means, squares = _decompose_factor(
                covariance.values / deviation, centered_means / deviation
            )
            self.basis = vectors / deviation[:, None]
            pairs = zip(split_rows(squares, scatters), weights, strict=True)
            diagonals = [part.sum(axis=0, dtype=float) / (weight or 1) for part, weight in pairs]
        else:
            correlation = covariance.compute_matrix() / np.outer(deviation, deviation)
            values, vectors = compute_eigenpairs(correlation)
            self.basis = vectors / deviation[:, None]
            means = centered_means @ self.basis
            diagonals = list(project_diagonals(scatters, self.basis))
        self.eigenvalues, self.means = np.maximum(values, 0).astype(float), means.astype(float)
        self.view_variances, *variances = diagonals
        self.variances = np.array(variances) / np.maximum(self.counts - 1, 1)[:, None]

    def estimate_leave_one_out(self, shrinkage: float) -> LeaveOneOutEstimate:
        """Estimate the result of leaving out each lesion in turn.

        Args:
            shrinkage: Value added to each eigenvalue.

        Returns:
            The statistics at this shrinkage.
        """
        precision, singleton = 1 / (self.eigenvalues + shrinkage), self.counts == 1
        leverage = self.class_weights * (self.variances @ precision) / self.counts
        inflation = 1 / np.maximum(1 - leverage, 1e-6)[:, None]
        inflated = self.variances * inflation
        if singleton.any() and not singleton.all():  # one lesion has no variance: use the average
            inflated[singleton] = inflated[~singleton].mean(axis=0)
            inflation[singleton] = inflation[~singleton].mean()
        excess = inflated @ precision / self.counts

        weights = self.means * precision
        products = weights @ self.means.T
        lengths = np.diag(products) - excess
        margin = (lengths[:, None] + lengths) / 2 - products
        noise = inflated * inflation + self.view_variances
        variance = (noise * weights**2).sum(axis=1, keepdims=True) + noise @ (weights**2).T
        variance -= 2 * (noise * weights) @ weights.T
        pairs = np.triu_indices(len(margin), 1)
        variance = np.maximum((variance + variance.T)[pairs] / 2, 1e-12)
        separation = np.maximum(margin[pairs] / np.sqrt(variance), MIN_SEPARATION)
        if not len(separation):
            return LeaveOneOutEstimate(weights, excess, leverage.max(), 0, 1, 1)

        # A normal margin of mean m and variance v has log-odds 2m/v times its value.
        # The most confusable pairs determine the one factor for all pairs.
        bounds = -(separation**2) / 2
        confusion = np.exp(bounds - bounds.max())
        temperature = 2 * confusion @ (separation * np.sqrt(variance)) / (confusion @ variance)
        # The large variance of a rare class's pairs dominates that ratio, and makes it too small.
        mean_ratio = 2 * confusion @ (separation / np.sqrt(variance)) / confusion.sum()
        temperature = max(temperature, MEAN_RATIO_FRACTION * mean_ratio)
        loss = bounds.max() + np.log(confusion.sum())
        average = confusion @ separation / confusion.sum()
        return LeaveOneOutEstimate(weights, excess, leverage.max(), loss, temperature, average)

    def find_shrinkage_range(self) -> tuple[float, float]:
        """Return the smallest shrinkage with stable estimates, and the one of lowest loss."""
        estimates = [self.estimate_leave_one_out(shrinkage) for shrinkage in SHRINKAGE_GRID]
        log_grid, losses = np.log(SHRINKAGE_GRID), np.array([e.loss for e in estimates])
        minimum = np.interp(MAX_LEVERAGE, [estimate.leverage for estimate in estimates], log_grid)
        index = int(np.where(log_grid >= minimum, losses, np.inf).argmin())
        best = log_grid[index]
        if 0 < index < len(log_grid) - 1 and losses[index + 1] >= losses[index]:
            # The vertex of a parabola, so that the result is continuous in the sums.
            left, middle, right = losses[index - 1 : index + 2]
            best += np.log(2) * (right - left) / (2 * (left + right - 2 * middle))
        return float(np.exp(minimum)), float(np.exp(max(best, minimum)))

    def build_discriminant(
        self, block_count: int, shrinkage: float | None, corrected: bool
    ) -> Discriminant:
        """Solve for one of several discriminants whose scores add up to log-probabilities.

        The estimation errors of the blocks partly cancel. So each block needs less shrinkage than
        it would in isolation, and the sum is more confident than each term.

        Args:
            block_count: Number of discriminants that are added.
            shrinkage: Value added to each eigenvalue. None selects it.
            corrected: Whether to subtract the noise of the class means from the distances.

        Returns:
            This block's discriminant.
        """
        minimum, best = self.find_shrinkage_range()
        effective_count = min(block_count, MAX_EFFECTIVE_BLOCKS)
        shrinkage = shrinkage or max(minimum, best * SHRINKAGE_FRACTION / effective_count)
        estimate = self.estimate_leave_one_out(shrinkage)
        logit_scale = LOGIT_SCALE * effective_count**BLOCK_COUNT_EXPONENT
        if block_count > 1:
            separation_ratio = self.estimate_leave_one_out(best).separation / estimate.separation
            logit_scale *= min(max(1, separation_ratio) ** SEPARATION_RATIO_EXPONENT, 2.5)
        temperature = estimate.temperature * logit_scale / block_count
        lengths = (estimate.weights * self.means).sum(axis=1) - corrected * estimate.excess
        scale = 1 / np.sqrt(self.eigenvalues + shrinkage)
        return Discriminant(
            center=self.center,
            weights=(temperature * estimate.weights).astype(np.float32) @ self.basis.T,
            offsets=-temperature * lengths / 2,
            basis=self.basis,
            eigenvalues=self.eigenvalues,
            deviation=self.deviation,
            shrinkage=shrinkage,
            expected_distances=estimate.excess * (self.counts + 1) + self.view_variances @ scale**2,
            means=self.class_means,
            lesion_variances=estimate.excess * self.counts,
            mean_variance=max(self.class_weights @ (estimate.excess * self.counts), 1e-12),
            temperature=temperature,
            corrected=corrected,
        )

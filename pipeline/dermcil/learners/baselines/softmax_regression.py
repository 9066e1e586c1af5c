"""A solver for ℓ2-penalized multinomial logistic regression on many wide samples."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from dermcil.learners.baselines.subspace import estimate_leading_basis

PRECONDITIONER_RANK = 256  # number of leading directions whose curvature is equalized
CURVATURE = 0.05  # a typical p(1 - p), used only by the preconditioner
MAX_ITERATIONS = 300


class SoftmaxRegression:
    """Preconditioned L-BFGS in float32.

    Several models with their own sample weights are solved at once, since a pass over the samples
    costs little more for several than for one. Coefficients have the shape models × C × (d + 1);
    the last column is the intercept, which is not penalized.

    Args:
        x: N × d float32 features.
        codes: Class code of each sample.
        seed: Seed of the preconditioner's basis.
    """

    def __init__(self, x: np.ndarray, codes: np.ndarray, seed: int) -> None:
        self.x = x
        self.one_hot = codes[:, None, None] == np.arange(codes.max() + 1)
        basis = estimate_leading_basis(x, PRECONDITIONER_RANK, seed)
        projected = (x @ basis).astype(np.float64)
        variances, rotation = np.linalg.eigh(projected.T @ projected / len(x))
        self.variances = variances.clip(0)
        self.axes = np.pad(basis @ rotation, ((0, 1), (0, 0))).astype(np.float32)

    def compute_log_probabilities(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the N × models × C log-probabilities of the samples under `coefficients`."""
        slopes = coefficients[..., :-1].reshape(-1, self.x.shape[1]).astype(np.float32)
        logits = (self.x @ slopes.T).reshape(len(self.x), *coefficients.shape[:2])
        return log_softmax(logits + coefficients[..., -1].astype(np.float64), axis=2)

    def fit_coefficients(
        self, start: np.ndarray, weights: np.ndarray, penalty: float, tolerance: float
    ) -> np.ndarray:
        """Minimize the weighted cross-entropy plus `penalty` / 2 × |slopes|².

        Args:
            start: Initial coefficients.
            weights: N × models sample weights.
            penalty: Strength of the ℓ2 penalty.
            tolerance: Relative decrease of the loss at which L-BFGS stops.

        Returns:
            The optimized coefficients.
        """
        scales = (CURVATURE * self.variances + penalty) ** -0.5
        diagonal = np.append(np.full(self.x.shape[1], scales[0]), CURVATURE**-0.5)
        corrections = (scales - scales[0]).astype(np.float32)

        def apply_preconditioner(step: np.ndarray) -> np.ndarray:
            rows = step.reshape(-1, len(diagonal))
            low_rank = (rows.astype(np.float32) @ self.axes * corrections) @ self.axes.T
            return (rows * diagonal + low_rank).reshape(start.shape)

        def compute_objective(step: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = start + apply_preconditioner(step)
            slopes, log_p = coefficients[..., :-1], self.compute_log_probabilities(coefficients)
            loss = penalty / 2 * np.square(slopes).sum()
            loss -= (weights * (log_p * self.one_hot).sum(axis=2)).sum()
            errors = weights[..., None] * (np.exp(log_p) - self.one_hot)
            # Subnormal numbers would make the product many times slower.
            flushed = np.where(abs(errors) > 1e-20, errors, 0).reshape(len(self.x), -1)
            slope_gradient = (flushed.T.astype(np.float32) @ self.x).reshape(slopes.shape)
            gradient = np.dstack([slope_gradient + penalty * slopes, errors.sum(axis=0)])
            return loss, apply_preconditioner(gradient).ravel()

        options = {"maxiter": MAX_ITERATIONS, "ftol": tolerance, "gtol": 1e-7, "maxcor": 6}
        result = minimize(
            compute_objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        return start + apply_preconditioner(result.x)

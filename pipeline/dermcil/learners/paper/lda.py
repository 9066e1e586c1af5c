"""Linear discriminant analysis without shrinkage, as in the paper."""

import numpy as np

from dermcil.learners.paper.nmc import MetricNearestMean

# As in scikit-learn, a direction in which standardized samples deviate less than this is dropped.
RANK_TOLERANCE = 1e-4


class LDA(MetricNearestMean):
    """Nearest mean in the space of the linear discriminants."""

    def _apply_metric(self, offsets: np.ndarray) -> np.ndarray:
        covariance = self._sums.compute_within_scatter() / self._sums.counts.sum()
        deviation = np.sqrt(np.diag(covariance))
        deviation[deviation == 0] = 1
        values, vectors = np.linalg.eigh(covariance / np.outer(deviation, deviation))
        retained = values > RANK_TOLERANCE**2
        whitening = vectors[:, retained] / np.sqrt(values[retained]) / deviation[:, None]
        return offsets @ whitening @ whitening.T

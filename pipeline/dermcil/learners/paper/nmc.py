"""The nearest-mean classifier, and the base class of the variants that change its metric."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from dermcil.learners.core.base import Learner
from dermcil.learners.core.sums import ScatterKind, Sums
from dermcil.learners.core.vectors import compute_distance_scores


class NearestMean(Learner):
    """Predicts the class whose mean is nearest by Euclidean distance."""

    scatter_kind: ClassVar[ScatterKind] = "none"

    def _start(self, shape: tuple[int, ...]) -> None:
        self._sums = Sums(shape[0], self.scatter_kind)

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        self._sums.update(x, codes)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return compute_distance_scores(x, self._sums.means)


class MetricNearestMean(NearestMean):
    """Nearest mean under a metric M that is derived from the pooled scatter."""

    scatter_kind = "pooled"

    @abstractmethod
    def _apply_metric(self, offsets: np.ndarray) -> np.ndarray:
        """Return `offsets @ M`, where `offsets` are the class means minus the overall mean."""

    def _scores(self, x: np.ndarray) -> np.ndarray:
        center = self._sums.compute_mean()
        offsets = self._sums.means - center
        weights = self._get_solution(lambda: self._apply_metric(offsets))
        return (x - center) @ weights.T - 0.5 * (offsets * weights).sum(axis=1)

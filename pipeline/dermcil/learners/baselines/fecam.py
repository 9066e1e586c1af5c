"""FeCAM (Goswami et al. 2023)."""

import math
from typing import Any

import numpy as np

from dermcil.core.validation import PositiveNumber
from dermcil.learners.baselines.compact import CompactSums, validate_scatter_size
from dermcil.learners.core.base import Learner
from dermcil.learners.core.settings import AtScoring
from dermcil.learners.core.vectors import unit


class FeCAM(Learner):
    """Nearest mean under each class's own correlation matrix.

    Attributes:
        shrinkage: Value added to a class's variances, as a multiple of their mean.
    """

    shrinkage: AtScoring[PositiveNumber] = 30.0

    def _validate_task(self, classes: list[Any], shape: tuple[int, ...]) -> None:
        super()._validate_task(classes, shape)
        validate_scatter_size(len({*self._codes, *classes}), math.prod(shape))

    def _start(self, shape: tuple[int, ...]) -> None:
        self._sums = CompactSums(shape[0], per_class=True)

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        self._sums.update(unit(x.astype(np.float64)), codes)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        x = unit(x.astype(np.float64))
        distances = [self._compute_squared_distances(x, code) for code in range(self.n_classes)]
        # One factor for all classes expresses the distances in units of a feature's variance.
        return -0.5 * np.column_stack(distances) * x.shape[1] / self._sums.compute_variance()

    def _compute_squared_distances(self, x: np.ndarray, code: int) -> np.ndarray:
        scatter = self._sums.compact_scatters[code]
        diagonal = scatter.compute_diagonal()
        # A class of one sample has no scatter. With the floor, its distance is Euclidean.
        ridge = max(self.shrinkage * float(diagonal.mean()), 1e-20)
        # The inverse correlation matrix is the inverse scatter, scaled by the deviations.
        offsets = (x - unit(self._sums.means[code])) * np.sqrt(diagonal + ridge)
        return (offsets * scatter.solve_system(offsets, ridge)).sum(axis=1)

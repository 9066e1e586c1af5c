"""Ridge regression of one-hot labels on random features, which RanPAC and AIR share."""

import math
from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from dermcil.learners.baselines.compact import MAX_SCATTER_BYTES, CompactSums
from dermcil.learners.core.base import Learner
from dermcil.learners.core.settings import Fixed
from dermcil.learners.core.vectors import unit
from dermcil.learners.paper.random_projection import RandomLayer

LOGIT_SCALE = 6.0  # converts outputs of about 0 to 1 to scores, and changes no prediction

type RandomWidth = Annotated[int, Field(ge=1, le=math.isqrt(MAX_SCATTER_BYTES // 4))]
"""A number of random features whose float32 scatter fits `MAX_SCATTER_BYTES`."""


def solve_ridge(sums: CompactSums, shrinkage: float) -> np.ndarray:
    """Solve (HᵀH + ridge × I) W = HᵀY for features H and one-hot labels Y.

    HᵀH is the within-class scatter plus the count-weighted outer products of the class means.
    Woodbury's identity removes the means, and leaves a system that is well conditioned in float32.

    Args:
        sums: Pooled sums of H.
        shrinkage: Relative ridge penalty, as defined in `CompactSums`.

    Returns:
        Wᵀ, of shape C × width.
    """
    solution = sums.solve_pooled_system(sums.means, shrinkage)
    return np.linalg.solve(np.diag(1 / sums.counts) + solution @ sums.means.T, solution)


class RandomRidge(Learner):
    """Ridge regression on random ReLU features of unit-length vectors.

    Attributes:
        width: Number of random features.
    """

    width: Fixed[RandomWidth] = 10_000

    @abstractmethod
    def _get_shrinkage(self) -> float:
        """Return the shrinkage to solve with."""

    def _start(self, shape: tuple[int, ...]) -> None:
        self._layer = RandomLayer(shape[0], self.width, self.seed)
        self._sums = CompactSums(self.width)

    def _compute_features(self, x: np.ndarray) -> np.ndarray:
        return self._layer(unit(x))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        weights = self._get_solution(lambda: solve_ridge(self._sums, self._get_shrinkage()))
        return LOGIT_SCALE * (self._compute_features(x) @ weights.T)

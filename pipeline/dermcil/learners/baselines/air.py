"""AIR (Fang et al. 2024): analytic imbalance rectifier."""

import numpy as np

from dermcil.core.validation import PositiveNumber
from dermcil.learners.baselines.ridge import RandomRidge
from dermcil.learners.core.settings import AtScoring
from dermcil.learners.core.weighting import compute_balancing_weights


class AIR(RandomRidge):
    """Ridge regression on random features, with every class weighted equally.

    Attributes:
        shrinkage: Relative ridge penalty, as defined in `CompactSums`.
    """

    width = 8192
    shrinkage: AtScoring[PositiveNumber] = 0.3

    rejects_known_classes = True  # a class's weight is fixed once it is in the sums

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        self._sums.update(self._compute_features(x), codes, compute_balancing_weights(codes))

    def _get_shrinkage(self) -> float:
        return self.shrinkage

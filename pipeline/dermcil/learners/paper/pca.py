"""Nearest mean after principal component analysis."""

from typing import Annotated

import numpy as np
from pydantic import Field

from dermcil.learners.core.settings import AtScoring
from dermcil.learners.paper.nmc import MetricNearestMean


class PCA(MetricNearestMean):
    """Nearest mean in the leading principal components of all samples so far.

    Attributes:
        variance: Fraction of the variance that the retained components explain.
    """

    variance: AtScoring[Annotated[float, Field(gt=0, le=1)]] = 0.95

    def _apply_metric(self, offsets: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(self._sums.compute_total_scatter())
        explained = np.cumsum(values[::-1])
        count = np.searchsorted(explained, self.variance * explained[-1], side="right") + 1
        components = vectors[:, -count:]
        return offsets @ components @ components.T

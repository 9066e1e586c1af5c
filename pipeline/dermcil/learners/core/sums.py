"""Running sums: the count, mean and scatter of each class. All closed-form learners use them."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

type ScatterKind = Literal["none", "pooled", "per_class"]


class Sums:
    """Sufficient statistics of labelled samples, independent of their order of arrival.

    A scatter is the sum of the outer products of samples about their class mean.

    Args:
        width: Number of features, d.
        scatter: "pooled" adds the scatters of all classes in `scatters[0]`; "per_class" keeps one
            for each class code; "none" keeps no scatter.
        dtype: Type of the scatters, and of the products that form them.

    Attributes:
        counts: Total sample weight of each class code.
        means: C × d class means.
        scatters: d × d scatter matrices.
    """

    def __init__(self, width: int, scatter: ScatterKind = "none", dtype: type = np.float64) -> None:
        self.kind = scatter
        self.dtype = dtype
        self.counts = np.zeros(0)
        self.means = np.zeros((0, width))
        self.scatters: dict[int, np.ndarray] = {}

    def update(self, x: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Add samples.

        Args:
            x: N × d features.
            codes: Class code of each sample.
            weights: A sample of weight w counts as w samples. The default is 1.
        """
        for statistics in self.iterate_statistics(x, codes, weights):
            self.add_statistics(*statistics)

    def iterate_statistics(
        self, x: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None
    ) -> Iterator[tuple[int, float, np.ndarray, np.ndarray | None]]:
        """Yield the arguments of `add_statistics` for each class, given those of `update`."""
        weights = np.ones(len(x)) if weights is None else weights
        for code in np.unique(codes):
            samples, w = x[codes == code], weights[codes == code]
            mean = w @ samples / w.sum()
            scatter = None
            if self.kind != "none":
                centered = ((samples - mean) * np.sqrt(w)[:, None]).astype(self.dtype, copy=False)
                scatter = centered.T @ centered
            yield int(code), w.sum(), mean, scatter

    def add_statistics(
        self, code: int, count: float, mean: np.ndarray, scatter: np.ndarray | None
    ) -> None:
        """Add the statistics of more samples of one class (Chan, Golub and LeVeque's update).

        Args:
            code: Class code.
            count: Total weight of the samples.
            mean: Their mean.
            scatter: Their scatter about `mean`, or None to leave the scatters unchanged.
        """
        missing = max(0, code + 1 - len(self.counts))
        self.counts = np.pad(self.counts, (0, missing))
        self.means = np.pad(self.means, ((0, missing), (0, 0)))
        old_count, shift = self.counts[code], mean - self.means[code]
        self.counts[code] += count
        self.means[code] += shift * count / self.counts[code]
        if scatter is None:
            return
        if old_count:
            scatter = scatter + np.outer(shift, shift * old_count * count / self.counts[code])
        key = code if self.kind == "per_class" else 0
        if key in self.scatters:
            self.scatters[key] += scatter
        else:
            self.scatters[key] = scatter.astype(self.dtype)

    def compute_mean(self) -> np.ndarray:
        """Return the mean of all samples."""
        return self.counts @ self.means / self.counts.sum()

    def compute_within_scatter(self) -> np.ndarray:
        """Return the scatter of all samples about their class means."""
        return sum(self.scatters.values(), start=np.zeros(1))

    def compute_total_scatter(self) -> np.ndarray:
        """Return the scatter of all samples about the overall mean."""
        offsets = (self.means - self.compute_mean()) * np.sqrt(self.counts)[:, None]
        return self.compute_within_scatter() + offsets.T @ offsets

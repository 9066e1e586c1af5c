"""The interface of a study's methods, and the method that uses frozen features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from dermcil.learners.registry import create_learner
from dermcil.scenarios.pool import Pool, TrainingSplit
from dermcil.storage.cache import Cache, concatenate_vectors, select_readout

type RunOutput = tuple[np.ndarray, list[dict[str, float]]]
"""Scores of shape (the pool's test samples, the split's classes), and the training curve."""


class Method(Protocol):
    """A classifier that a study trains and tests.

    Attributes:
        title: Name in the study's table.
        pool: All samples.
        is_stochastic: Whether the seed changes the result on one split.
    """

    title: str
    pool: Pool
    is_stochastic: bool

    def fit_predict(self, split: TrainingSplit, seed: int) -> RunOutput:
        """Train on `split` with `seed`, and score the pool's whole test split."""


@dataclass
class FrozenMethod:
    """A `Method`: the learner `default` on frozen features.

    Attributes:
        features: Features of every sample in `pool`.
    """

    title: str
    pool: Pool
    features: np.ndarray
    is_stochastic: bool = False

    @classmethod
    def from_caches(cls, title: str, caches: Mapping[str, Cache]) -> Self:
        """Read the features of caches.

        Args:
            title: Name of the backbone in the study's table.
            caches: Caches of that backbone, by data set name.

        Raises:
            UserError: If a cache is corrupt, the caches are incompatible, or the backbone was
                trained on a test lesion.
        """
        pool, values = Pool.from_tables(caches), list(caches.values())
        for cache in values:
            cache.validate_compatibility(values[0])
        if seen := [c.compute_fingerprints()[c.seen] for c in values if c.seen is not None]:
            pool.validate_unseen(np.concatenate(seen))
        features = concatenate_vectors(values, select_readout(values))
        return cls(f"{title}, frozen, with default", pool, features)

    def fit_predict(self, split: TrainingSplit, seed: int) -> RunOutput:
        """Train on `split` and score the pool's test split. `seed` has no effect."""
        train, pool, learner = split.train, self.pool, create_learner("default")
        learner.partial_fit(self.features[train], pool.labels[train], pool.groups[train])
        return learner.compute_scores(self.features[pool.test_indices]), []

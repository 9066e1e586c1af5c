"""Labelled vectors, and random draws of whole lesions from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from even_lesions import find_odd_lesions

from dermcil.learners.discriminant.default import BlockDiscriminant
from dermcil.storage.cache import read_cache

type Rows = Iterator[tuple[object, ...]]
"""The rows of a table, starting with its header."""


@dataclass(frozen=True)
class Images:
    """A selection of a cache's images.

    Attributes:
        vectors: Features of the whole cache.
        indices: Row of `vectors` of each image.
        labels: Class of each image.
        groups: Lesion of each image.
        domains: Domain of each image.
    """

    vectors: np.ndarray
    indices: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    domains: np.ndarray

    @property
    def x(self) -> np.ndarray:
        """The features of these images."""
        return self.vectors[self.indices]

    @property
    def is_even(self) -> np.ndarray:
        """Whether each image is of a HAM10000 lesion with an even number."""
        return ~find_odd_lesions(self.groups)

    def select_images(self, mask: np.ndarray) -> Images:
        """Return the images at which `mask` is true."""
        columns = (self.indices, self.labels, self.groups, self.domains)
        return Images(self.vectors, *(column[mask] for column in columns))

    def replace_domains(self, name: str) -> Images:
        """Return these images, all in the domain `name`."""
        return replace(self, domains=np.full(len(self.labels), name))

    def split_lesions(
        self, counts: Mapping[str, int], random: np.random.Generator
    ) -> tuple[Images, Images]:
        """Draw up to `counts[label]` lesions of each class, and return them and the others."""
        drawn = [
            random.permutation(np.unique(self.groups[self.labels == label]))[:count]
            for label, count in counts.items()
        ]
        is_drawn = np.isin(self.groups, np.concatenate(drawn))
        return self.select_images(is_drawn), self.select_images(~is_drawn)

    def train_learner(self, **settings: Any) -> BlockDiscriminant:
        """Return `default` with these `settings`, trained on these images."""
        return BlockDiscriminant(**settings).fit(self.x, self.labels, self.groups, self.domains)


def read_images(path: Path) -> Images:
    """Read the `layers` readout of the cache at `path`."""
    cache = read_cache(path)
    indices = np.arange(len(cache.labels))
    return Images(cache.vectors("layers"), indices, cache.labels, cache.groups, cache.domains)

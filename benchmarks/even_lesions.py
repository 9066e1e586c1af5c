"""The HAM10000 lesions with an even id: the only images that hyperparameters are tuned on."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dermcil.core.features import READOUTS
from dermcil.core.splits import assign_folds
from dermcil.scenarios.steps import Fold
from dermcil.scenarios.tasks import PAPER_TASKS
from dermcil.storage.cache import read_cache

TASKS = PAPER_TASKS["ham"]


@dataclass(frozen=True)
class EvenLesions:
    """The tuning data.

    Attributes:
        vectors: Features by readout.
        labels: Class name of each image.
        groups: Lesion id of each image.
        folds: The first two folds of a four-fold split by lesion.
    """

    vectors: dict[str, np.ndarray]
    labels: np.ndarray
    groups: np.ndarray
    folds: list[Fold]


def find_odd_lesions(groups: Iterable[str]) -> np.ndarray:
    """Return whether each of the HAM10000 lesion ids `groups` has an odd number."""
    return np.array([int(group.removeprefix("HAM_")) % 2 == 1 for group in groups])


def read_even_lesions(path: Path) -> EvenLesions:
    """Read the tuning data from a HAM10000 cache, or from an .npz file with a cache's arrays."""
    if path.suffix == ".npz":
        with np.load(path) as file:
            labels, groups = file["labels"], file["groups"]
            vectors = {readout: file[name] for readout, name in READOUTS.items()}
    else:
        cache = read_cache(path)
        labels, groups = cache.labels, cache.groups
        vectors = {readout: cache.vectors(readout) for readout in READOUTS}
    is_even = ~find_odd_lesions(groups)
    fold_ids = assign_folds(labels[is_even], groups[is_even], 4, seed=0)
    return EvenLesions(
        {readout: x[is_even] for readout, x in vectors.items()},
        labels[is_even],
        groups[is_even],
        [Fold(np.flatnonzero(fold_ids != k), np.flatnonzero(fold_ids == k)) for k in range(2)],
    )

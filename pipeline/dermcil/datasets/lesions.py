"""Merging the groups that show one lesion, so that it stays on one side of every split."""

from collections.abc import Iterable

import numpy as np

from dermcil.datasets.groups import find_group_links, merge_groups
from dermcil.datasets.specs import DATASETS


def merge_lesion_groups(
    dataset: str, ids: Iterable[str], groups: Iterable[str], digests: Iterable[str] | None = None
) -> np.ndarray:
    """Merge the groups that share an image digest or a published same-lesion pair.

    Args:
        dataset: Name of the data set, which selects the published pairs.
        ids: Image id of each sample.
        groups: Lesion or patient id of each sample.
        digests: SHA-256 of each image file. An empty digest links nothing.

    Returns:
        The merged group of each sample, shape (N,).
    """
    groups = [str(group) for group in groups]
    links = [] if digests is None else find_group_links(digests, groups)
    by_id = dict(zip(ids, groups, strict=True))
    pairs = DATASETS[dataset].same_lesion_pairs if dataset in DATASETS else ()
    links += [(by_id[a], by_id[b]) for a, b in pairs if a in by_id and b in by_id]
    return merge_groups(groups, links)

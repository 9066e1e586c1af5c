"""Merging groups of samples that are linked by a shared key."""

from collections.abc import Iterable

import numpy as np


def find_group_links(keys: Iterable[str], groups: Iterable[str]) -> list[tuple[str, str]]:
    """Return pairs of groups that have samples with the same key.

    Args:
        keys: One key for each sample, such as its image digest. An empty key links nothing.
        groups: Group of each sample.
    """
    first_group: dict[str, str] = {}
    samples = zip(keys, groups, strict=True)
    return [(first_group.setdefault(key, group), group) for key, group in samples if key]


def merge_groups(groups: Iterable[str], links: Iterable[tuple[str, str]]) -> np.ndarray:
    """Rename each group to the smallest name in its connected component.

    Args:
        groups: Group of each sample.
        links: Pairs of groups to merge.

    Returns:
        The new group of each sample, shape (N,).
    """
    new_names: dict[str, str] = {}
    if links := [(first, second) for first, second in links if first != second]:
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and rarely needed

        components = DisjointSet(name for link in links for name in link)
        for link in links:
            components.merge(*link)
        for names in components.subsets():
            new_names |= dict.fromkeys(names, min(names))
    return np.array([new_names.get(group, group) for group in groups], dtype=str)

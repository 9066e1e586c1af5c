"""Traversal of the arrays in a learner's state."""

from collections.abc import Iterator
from typing import Any


def iterate_arrays(root: object, visited: set[int] | None = None) -> Iterator[Any]:
    """Find the arrays in an object's attributes and containers, recursively.

    Args:
        root: Object to traverse.
        visited: Ids of objects to skip. The traversal adds to it.

    Yields:
        Each reachable NumPy array and torch tensor, once.
    """
    visited = set() if visited is None else visited
    if id(root) in visited or isinstance(root, type):
        return
    visited.add(id(root))
    if hasattr(root, "nbytes"):
        yield root
        return
    members = root if isinstance(root, dict) else getattr(root, "__dict__", {})
    for member in root if isinstance(root, list | tuple) else members.values():
        yield from iterate_arrays(member, visited)

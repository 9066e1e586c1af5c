"""Feature vectors, how they were made, and when two ways of making them are interchangeable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from dermcil.core.errors import UserError, format_items

DEFAULT_VIEW = "center"
# By readout: the name of its array in a cache, a shard of the store and an .npz archive
READOUTS = {"final": "embeddings", "layers": "layers"}
# A rich backbone's further readouts, each N × depths × d. Only the store holds them.
RICH_READOUTS = ("lesion", "hidden")

type Readouts[T] = T | Mapping[str, T]
"""A backbone's output: `final` (N × d), or a mapping that may add `layers` (N × layers × d)."""

# By recipe key: a value, and the value that it is equivalent to. docs/backbones.md gives the
# evidence for each equivalence.
EQUIVALENT_VALUES = {
    "precision": {"auto": "float32", "float16": "float32", "bfloat16": "float32"},
    "decoding": {"1-gpu": "1"},
    "quantisation": {"2": "1"},
}
_HINTS = {
    "weights": "Use the same weights for both (--weights names a local file).",
    "precision": "Embed both with one --precision.",
}


def name_readouts[T](readouts: Readouts[T]) -> Mapping[str, T]:
    """Return a backbone's output by readout. A bare array is the readout `final`."""
    return readouts if isinstance(readouts, Mapping) else {"final": readouts}


class FeatureKey(NamedTuple):
    """The identity of one array of `Features`.

    Attributes:
        backbone: Name of the backbone; "" where the producer does not know it.
        view: The crop or flip of the image that the backbone received.
        readout: A key of `READOUTS`, or one of `RICH_READOUTS`.
    """

    backbone: str
    view: str
    readout: str


class Features(dict[FeatureKey, np.ndarray]):
    """The float32 vectors of N samples. The first axis of every array is the sample."""

    @classmethod
    def from_readouts(
        cls, readouts: Readouts[Any], backbone: str = "", view: str = DEFAULT_VIEW
    ) -> Self:
        """Wrap one backbone's output for one view, with `final` first and `layers` second.

        Args:
            readouts: An array, or arrays by readout. Other keys are ignored.
            backbone: Name of the backbone.
            view: Name of the view.
        """
        arrays, names = name_readouts(readouts), (*READOUTS, *RICH_READOUTS)
        keys = [FeatureKey(backbone, view, name) for name in names if name in arrays]
        with np.errstate(over="ignore"):  # a value past float32 becomes infinite
            return cls({key: np.asarray(arrays[key.readout], np.float32) for key in keys})

    @classmethod
    def concatenate(cls, batches: Sequence[Features]) -> Self:
        """Return the samples of `batches`, which have the same keys, in order."""
        return cls({key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]})

    @property
    def readouts(self) -> dict[str, np.ndarray]:
        """The arrays by readout. Raises ValueError if there are several backbones or views."""
        if len({(key.backbone, key.view) for key in self}) > 1:
            raise ValueError(f"Expected one backbone and one view, got {list(self)}.")
        return {key.readout: array for key, array in self.items()}

    def get_array(self) -> np.ndarray:
        """Return a learner's input: the readout `layers` if there is one, else `final`."""
        return self.readouts["layers" if "layers" in self.readouts else "final"]

    def select_samples(self, indices: np.ndarray | list[int] | slice) -> Features:
        """Return the samples that `indices`, which may be a boolean mask, selects."""
        return Features({key: array[indices] for key, array in self.items()})

    def split_views(self, backbone: str, views: Sequence[str]) -> Features:
        """Key one backbone's output by view, where each sample has one row for each of `views`."""
        return Features(
            {
                FeatureKey(backbone, view, readout): array[index :: len(views)]
                for index, view in enumerate(views)
                for readout, array in self.readouts.items()
            }
        )

    def find_finite_samples(self) -> np.ndarray:
        """Return a boolean mask of the samples that have no NaN or infinity in any array."""
        masks = [np.isfinite(x).all(axis=tuple(range(1, x.ndim))) for x in self.values()]
        return np.logical_and.reduce(masks)


def normalize_recipe(recipe: Mapping[str, str]) -> dict[str, str]:
    """Return a recipe that is equal for all recipes whose vectors are interchangeable.

    Args:
        recipe: Everything except the image that determines a vector.
    """
    return {
        key: EQUIVALENT_VALUES.get(_remove_prefix(key), {}).get(value, value)
        for key, value in recipe.items()
    }


def list_recipe_values(recipe: Mapping[str, str], key: str) -> list[str]:
    """Return the value of `key`, such as "precision", for each backbone in `recipe`."""
    return [value for name, value in recipe.items() if _remove_prefix(name) == key]


def _remove_prefix(key: str) -> str:
    """Return a recipe's key without the backbone's name that a feature set puts before it."""
    return key.rpartition(".")[2]


@dataclass(frozen=True)
class FeatureSpec:
    """The origin of a set of feature vectors.

    Attributes:
        backbone: Name of the backbone.
        recipe: Everything except the image that determines a vector. Empty if unknown.
        imported: Whether to compare by backbone name alone, because the vectors came from a file.
    """

    backbone: str
    recipe: dict[str, str]
    imported: bool = False

    def __str__(self) -> str:
        return self.backbone if self.recipe else f"{self.backbone} (imported vectors)"

    def validate_compatibility(
        self, other: FeatureSpec, name: str | Path, other_name: str | Path
    ) -> None:
        """Check that the vectors of `other` can be mixed with these.

        Args:
            other: Spec of the vectors to check.
            name: File that holds these vectors, for the error message.
            other_name: File that holds the other vectors, for the error message.

        Raises:
            UserError: If the backbones differ, or a recipe entry is not equivalent.
        """
        by_name = self.imported or other.imported
        if self.backbone != other.backbone or (not by_name and str(self) != str(other)):
            raise UserError(
                f"backbone is {self} in {name} but {other} in {other_name}. "
                "Their vectors cannot be mixed: use one backbone for both."
            )
        expected, actual = normalize_recipe(self.recipe), normalize_recipe(other.recipe)
        changed = [key for key in sorted(expected | actual) if expected.get(key) != actual.get(key)]
        if changed and not by_name:
            key = next((k for h in _HINTS for k in changed if _remove_prefix(k) == h), changed[0])
            hint = _HINTS.get(_remove_prefix(key), "Embed both with the same release of dermcil.")
            raise UserError(
                f"{name} and {other_name} differ in {format_items(changed)}: {key} is "
                f"{self.recipe.get(key)!r} in the first but {other.recipe.get(key)!r} in the "
                f"second. {hint}"
            )


def compute_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine similarities of two arrays along their last axis.

    Args:
        first: Vectors.
        second: Vectors of the same shape.
    """
    first, second = first.astype(np.float64), second.astype(np.float64)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(-1) / np.maximum(norms, 1e-300)

"""The state of `default`: statistics of lesions that can be added, subtracted and renamed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from dermcil.core.domains import UNNAMED_DOMAIN
from dermcil.core.errors import UserError
from dermcil.learners.discriminant.domain_sums import Role
from dermcil.learners.discriminant.packing import resize_columns
from dermcil.learners.discriminant.parallel import map_blocks
from dermcil.learners.discriminant.scatter import (
    PackedScatter,
    Scatter,
    add_scatters,
    pack_scatter,
    subtract_scatter,
)

# Limits on the negative trace that a subtraction leaves, as a fraction of the removed trace
MAX_ROUNDING_MISMATCH, MAX_MISMATCH = 1e-3, 0.5


class Key(NamedTuple):
    """Identifies a cell or a scatter.

    Attributes:
        role: How the lesions arrived. "views" is the scatter within the learned lesions of a class.
        domain: Name of the domain. "views" are pooled over the domains.
        label: Class label. None for unlabelled lesions, and for a scatter of several classes.
    """

    role: Role | Literal["views"]
    domain: str
    label: Any


def get_views_key(label: Any) -> Key:
    """Return the key of the scatter within the lesions of the class `label`."""
    return Key("views", UNNAMED_DOMAIN, label)


@dataclass
class Statistics:
    """Sums of lesions, with a list item for each block. No method changes an instance.

    A block's arrays omit the trailing columns that were zero in all samples.

    Attributes:
        counts: Lesion count of each cell.
        means: Mean of each cell.
        scatters: Scatters about those means, and within lesions. A missing one is zero.
        image_counts: Learned images by class. A version 1 state has no count and no within-lesion
            scatter by class, so its classes share the label None in both.
    """

    counts: dict[Key, int] = field(default_factory=dict)
    means: dict[Key, list[np.ndarray]] = field(default_factory=dict)
    scatters: dict[Key, list[PackedScatter]] = field(default_factory=dict)
    image_counts: dict[Any, int] = field(default_factory=dict)

    @property
    def widths(self) -> list[int]:
        """The number of stored columns of each block."""
        return [max(map(len, means)) for means in zip(*self.means.values(), strict=True)]

    def count_class_lesions(self) -> Counter[Any]:
        """Return the number of learned lesions by class label."""
        totals: Counter[Any] = Counter()
        for key, count in self.counts.items():
            if key.role == "learned":
                totals[key.label] += count
        return totals

    def list_domains(self, role: Role | None = None) -> list[str]:
        """Return the sorted names of the domains that have lesions, or lesions of `role`."""
        return sorted({key.domain for key in self.counts if role in (None, key.role)})

    def get_scatter_key(self, key: Key) -> Key:
        """Return the key of the scatter that contains that of `key`."""
        # An adapted cell can be so small that its own mean and scatter would reveal its lesions.
        if key.role == "labelled" or (key.role == "views" and key.label not in self.image_counts):
            return key._replace(label=None)
        return key

    def count_degrees_of_freedom(self, key: Key) -> int:
        """Return an upper bound on the rank of the scatter `key`."""
        if key.role in ("learned", "unlabelled"):
            return self.counts.get(key, 1) - 1
        if key.role == "labelled":
            return sum(n - 1 for k, n in self.counts.items() if self.get_scatter_key(k) == key)
        lesions = self.count_class_lesions().items()
        lesion_count = sum(n for c, n in lesions if self.get_scatter_key(get_views_key(c)) == key)
        return max(self.image_counts.get(key.label, 0) - lesion_count, 0)

    def rename_keys(self, rename: Callable[[Key], Key]) -> Statistics:
        """Return the statistics with each key renamed. Cells that get the same key are joined."""
        return add_statistics([self], rename)

    def subtract_statistics(self, part: Statistics) -> tuple[Statistics, float]:
        """Subtract the statistics of some of the lesions.

        Returns:
            The remainder, and the largest fraction of a scatter that is known to be wrong.

        Raises:
            UserError: If the counts or the scatters show that `part` had not been added.
        """
        result, widths = self._copy(), self.widths
        removed: defaultdict[Key, list[list[Scatter]]] = defaultdict(list)
        for key, scatters in part.scatters.items():
            removed[self.get_scatter_key(key)].append([scatter.unpack() for scatter in scatters])
        for key, count in part.counts.items():
            if count > (total := self.counts.get(key, 0)):
                raise UserError(
                    f"Cannot remove {count:,} {key.role} lesions of class {key.label!r} from "
                    f"domain {key.domain!r}, which has {total:,}. Pass the label and the domain "
                    "with which they were learned."
                )
            if count == total:
                del result.counts[key], result.means[key]
                continue
            result.counts[key] = total - count
            result.means[key], between = _combine_means(
                total, self.means[key], -count, part.means[key], widths
            )
            removed[self.get_scatter_key(key)].append(between)
        for label, count in part.image_counts.items():
            result.image_counts[self.get_scatter_key(get_views_key(label)).label] -= count

        error = 0.0
        for key in [key for key in removed if key in self.scatters]:
            rank, parts = result.count_degrees_of_freedom(key), zip(*removed[key], strict=True)
            differences = [
                subtract_scatter(stored.unpack().resize(width), add_scatters(terms, width), rank)
                for stored, terms, width in zip(self.scatters[key], parts, widths, strict=True)
            ]
            result.scatters[key] = [pack_scatter(d.scatter, rank) for d in differences]
            negative_trace = sum(d.negative_trace for d in differences)
            mismatch = negative_trace / (sum(d.removed_trace for d in differences) or np.inf)
            if mismatch > MAX_MISMATCH and key.role != "views":
                raise UserError(
                    f"The statistics of class {key.label!r} in domain {key.domain!r} do not "
                    "contain these vectors. Pass all images of each lesion, as they were learned."
                )
            if mismatch > MAX_ROUNDING_MISMATCH and rank:
                remaining_trace = sum(d.remaining_trace for d in differences)
                error = max(error, negative_trace / (negative_trace + remaining_trace))
        return result._remove_empty_entries(), error

    def remove_class(self, label: Any) -> tuple[Statistics, float]:
        """Remove the cells of a class. A scatter that it shares with others is scaled down.

        Returns:
            The remainder, and the class's largest estimated share of such a scatter.
        """
        result = self._copy()
        for key in [key for key in self.counts if key.label == label]:
            del result.counts[key], result.means[key]
        if result.image_counts.pop(label, None) is None:
            lesions = self.count_class_lesions()
            pooled_count = sum(n for c, n in lesions.items() if c not in self.image_counts)
            kept_share = 1 - lesions[label] / pooled_count
            result.image_counts[None] = round(self.image_counts[None] * kept_share)
        result, error = result._remove_empty_entries(), 0.0
        for key in [key for key in result.scatters if key.label is None]:
            rank = result.count_degrees_of_freedom(key)
            if (kept_share := rank / self.count_degrees_of_freedom(key)) < 1:
                scaled = (stored.unpack().multiply(kept_share) for stored in self.scatters[key])
                result.scatters[key] = [pack_scatter(scatter, rank) for scatter in scaled]
                error = max(error, 1 - kept_share)
        return result, error

    def _copy(self) -> Statistics:
        return replace(self, **{name: dict(table) for name, table in vars(self).items()})

    def _remove_empty_entries(self) -> Statistics:
        """Return the statistics without what belongs to no learned class, or has a rank of 0."""
        lesions, result = self.count_class_lesions(), self._copy()
        if not lesions:
            return Statistics()
        for key in self.counts:
            if key.label is not None and key.label not in lesions:
                raise UserError(
                    f"Cannot remove the last learned lesion of class {key.label!r}: domain "
                    f"{key.domain!r} was adapted with that class. Remove the class by its name."
                )
        pooled = {None} if lesions.keys() - self.image_counts else set()
        result.image_counts = {
            label: max(count, lesions[label])
            for label, count in self.image_counts.items()
            if label in lesions or label in pooled
        }
        result.scatters = {
            key: value
            for key, value in self.scatters.items()
            if result.count_degrees_of_freedom(key)
        }
        return result


def add_statistics(
    operands: Iterable[Statistics], rename: Callable[[Key], Key] = lambda key: key
) -> Statistics:
    """Return the sum of `operands`, with `rename` applied to their keys. It shares their arrays."""
    operands = list(operands)
    widths = np.max([o.widths for o in operands if o.counts], axis=0).tolist()
    pooled_labels = {
        rename(get_views_key(label)).label
        for operand in operands
        for label in operand.count_class_lesions().keys() - operand.image_counts
    }
    result, image_counts = Statistics(), Counter[Any]()
    for operand in operands:
        for label, count in operand.image_counts.items():
            label = rename(get_views_key(label)).label
            image_counts[None if label in pooled_labels else label] += count
    result.image_counts = dict(image_counts)

    terms: defaultdict[Key, list[Sequence[PackedScatter | Scatter]]] = defaultdict(list)
    for operand in operands:
        for key, scatters in operand.scatters.items():
            terms[result.get_scatter_key(rename(key))].append(scatters)
        for old_key, count in operand.counts.items():
            key, means = rename(old_key), operand.means[old_key]
            if total := result.counts.get(key, 0):
                means, between = _combine_means(total, result.means[key], count, means, widths)
                terms[result.get_scatter_key(key)].append(between)
            result.counts[key], result.means[key] = total + count, means
    for key, items in terms.items():
        if len(items) == 1 and isinstance(items[0][0], PackedScatter):
            result.scatters[key] = list(items[0])  # type: ignore[arg-type]
            continue
        pack_block = partial(_pack_sum, result.count_degrees_of_freedom(key))
        blocks = list(zip(widths, zip(*items, strict=True), strict=True))
        result.scatters[key] = map_blocks(pack_block, blocks, _estimate_bytes(0, max(widths)))
    return result


def _pack_sum(rank: int, block: tuple[int, Sequence[Scatter | PackedScatter]]) -> PackedScatter:
    """Add the scatters of `block`, which is a width and its scatters, and pack the sum."""
    width, scatters = block
    parts = (s.unpack() if isinstance(s, PackedScatter) else s for s in scatters)
    return pack_scatter(add_scatters(parts, width), rank)


def _estimate_bytes(row_count: int, width: int) -> int:
    """Return the temporary memory for packing the scatter of `row_count` × `width` samples."""
    return 4 * (4 * row_count + 8 * width) * width or 1


def compute_cell_statistics(
    key: Key, blocks: Sequence[np.ndarray], lesions: np.ndarray, least_repeated: float
) -> Statistics:
    """Compute the statistics of the samples of one cell.

    Args:
        key: The cell.
        blocks: N × d features of each block.
        lesions: Lesion of each sample.
        least_repeated: With fewer lesions that have several images, no scatter within them is kept.

    Returns:
        The statistics, in which a lesion is the mean of its images.
    """
    _, lesions, sizes = np.unique(lesions, return_inverse=True, return_counts=True)
    average = sparse.csr_array((1 / sizes[lesions], (lesions, np.arange(len(lesions)))), dtype="f4")
    result = Statistics({key: len(sizes)}, {key: []}, defaultdict(list))
    if key.role == "learned":
        result.image_counts[key.label] = len(lesions)
    is_repeated = sizes[lesions] > 1
    has_views = key.role == "learned" and np.count_nonzero(sizes > 1) >= max(least_repeated, 1)

    def summarize_block(features: np.ndarray) -> tuple[np.ndarray, dict[Key, PackedScatter]]:
        width = int(np.flatnonzero(features.any(axis=0)).max(initial=-1)) + 1
        means = average @ features[:, :width]
        mean, scatters = means.mean(axis=0, dtype=np.float64), {}
        if len(sizes) > 1:
            block = width, [Scatter(means - mean.astype("f4"))]
            scatters[result.get_scatter_key(key)] = _pack_sum(len(sizes) - 1, block)
        if has_views:
            block = width, [Scatter(features[is_repeated, :width] - means[lesions[is_repeated]])]
            scatters[get_views_key(key.label)] = _pack_sum(len(lesions) - len(sizes), block)
        return mean, scatters

    working_bytes = max(_estimate_bytes(*features.shape) for features in blocks)
    for mean, scatters in map_blocks(summarize_block, blocks, working_bytes):
        result.means[key].append(mean)
        for scatter_key, packed in scatters.items():
            result.scatters[scatter_key].append(packed)
    return result


def _combine_means(
    first_count: int,
    first: Sequence[np.ndarray],
    second_count: int,
    second: Sequence[np.ndarray],
    widths: Sequence[int],
) -> tuple[list[np.ndarray], list[Scatter]]:
    """Return the mean of two sets of lesions in each block, and the scatter between the sets.

    This is Chan, Golub and LeVeque's update. A negative `second_count` inverts it.
    """
    share, means, between = second_count / (first_count + second_count), [], []
    for first_mean, second_mean, width in zip(first, second, widths, strict=True):
        first_mean = resize_columns(first_mean, width)
        shift = resize_columns(second_mean, width) - first_mean
        means.append(first_mean + share * shift)
        between.append(Scatter(np.sqrt(first_count * abs(share)) * shift[None]))
    return means, between

"""Solves the statistics of `default`. Classes are in sorted order throughout."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dermcil.core.domains import Cell, find_unanchored_cells
from dermcil.learners.discriminant.adaptation import temper_blocks
from dermcil.learners.discriminant.anchoring import compute_penalties
from dermcil.learners.discriminant.domain_sums import (
    LARGE_DOMAIN_LESION_COUNT,
    CellStatistics,
    ClassStatistics,
    Role,
    pool_cells,
)
from dermcil.learners.discriminant.offsets import solve_offsets, subtract_offsets
from dermcil.learners.discriminant.packing import resize_columns
from dermcil.learners.discriminant.parallel import map_blocks
from dermcil.learners.discriminant.predictor import Predictor
from dermcil.learners.discriminant.scatter import Scatter, add_scatters
from dermcil.learners.discriminant.solution import Solution, solve_domain
from dermcil.learners.discriminant.spectrum import Discriminant, Spectrum
from dermcil.learners.discriminant.statistics import Key, Statistics

type SharedSolution = tuple[list[Discriminant], dict[str, list[np.ndarray]]]
"""Each block's discriminant, and each learned domain's offset in each block."""


@dataclass(frozen=True)
class Block:
    """The columns of one block that enter the solution.

    Attributes:
        index: Index of the block in the lists of `Statistics`.
        width: Number of its leading columns that are used.
    """

    index: int
    width: int


def list_blocks(statistics: Statistics) -> list[Block]:
    """Return the blocks that have a non-zero feature. If none has, return one column."""
    return [Block(i, width) for i, width in enumerate(statistics.widths) if width] or [Block(0, 1)]


def collect_cells(
    statistics: Statistics, block: Block, domain: str, with_scatter: bool = False
) -> dict[Role, CellStatistics]:
    """Return a domain's cells in `block`, for the roles that it has."""
    codes = {label: code for code, label in enumerate(sorted(statistics.count_class_lesions()))}
    keys: defaultdict[Any, list[Key]] = defaultdict(list)
    for key in statistics.counts:
        if key.domain == domain:
            keys[key.role].append(key)
    cells = {}
    for role, role_keys in keys.items():
        counts, means, scatter = np.zeros(len(codes)), np.zeros((len(codes), block.width)), None
        for key in role_keys:
            code = codes.get(key.label, 0)  # unlabelled lesions have the code 0
            counts[code] = statistics.counts[key]
            means[code] = resize_columns(statistics.means[key][block.index], block.width)
        if with_scatter and (role != "learned" or counts.sum() < LARGE_DOMAIN_LESION_COUNT):
            scatter_keys = [key for key in statistics.scatters if key[:2] == (role, domain)]
            parts = _unpack_scatters(statistics, block, scatter_keys)
            scatter = add_scatters(parts, block.width).compute_matrix()
        cells[role] = CellStatistics(counts, means, scatter)
    return cells


def collect_classes(
    statistics: Statistics, block: Block, offsets: np.ndarray | None = None
) -> ClassStatistics:
    """Return the class statistics in `block`, less the D × d `offsets` of the learned domains."""
    names = statistics.list_domains("learned")
    cells = [collect_cells(statistics, block, name)["learned"] for name in names]
    within = [
        _unpack_scatters(statistics, block, [Key("learned", name, label) for name in names])
        for label in sorted(statistics.count_class_lesions())
    ]
    offsets = np.zeros((len(names), block.width)) if offsets is None else offsets
    return subtract_offsets(cells, offsets, within)


def solve_discriminants(
    statistics: Statistics, views_weight: float, shrinkage: float | None, corrected: bool
) -> SharedSolution:
    """Solve for the learned lesions, with the settings of `BlockDiscriminant`."""
    names, blocks = statistics.list_domains("learned"), list_blocks(statistics)
    views_keys = [key for key in statistics.scatters if key.role == "views"]
    image_count = sum(statistics.image_counts.values())

    def solve_block(block: Block) -> tuple[Discriminant, np.ndarray]:
        offsets = np.zeros((1, block.width))
        if len(names) > 1:
            cells = [collect_cells(statistics, block, name) for name in names]
            offsets = solve_offsets([pool_cells(c["learned"], c.get("labelled")) for c in cells])
        views = add_scatters(_unpack_scatters(statistics, block, views_keys), block.width)
        lesions = collect_classes(statistics, block, offsets)
        spectrum = Spectrum(lesions, views.multiply(1 / image_count), views_weight)
        return spectrum.build_discriminant(len(blocks), shrinkage, corrected), offsets

    # A solve holds about four float32 copies of the unpacked scatters, and of a square matrix.
    widest = max(blocks, key=lambda block: block.width)
    value_count = sum(packed[widest.index].values.size for packed in statistics.scatters.values())
    working_bytes = 4 * 4 * (value_count + widest.width**2)
    solutions = map_blocks(solve_block, blocks, working_bytes, "solving blocks")
    discriminants, offsets = zip(*solutions, strict=True)
    return list(discriminants), {name: [o[i] for o in offsets] for i, name in enumerate(names)}


def solve_domains(
    statistics: Statistics,
    shared: SharedSolution,
    names: list[str],
    solve: Callable[[Statistics], SharedSolution],
) -> Solution:
    """Add the terms of the domains `names` to `shared`, which is `solve(statistics)`."""

    def solve_without_domain(name: str) -> list[Discriminant]:
        counts = {key: count for key, count in statistics.counts.items() if key.domain != name}
        labels = {key.label for key in counts if key.role == "learned"}
        counts = {key: count for key, count in counts.items() if key.label in labels}
        # `means` keeps the blocks' widths. The within-lesion scatter is not stored by domain.
        return solve(replace(statistics, counts=counts))[0]

    (discriminants, offsets), terms = shared, {}
    counts = np.array([n for _, n in sorted(statistics.count_class_lesions().items())], float)
    for name in names:
        blocks = [
            collect_cells(statistics, b, name, len(names) > 1) for b in list_blocks(statistics)
        ]
        cells = {role: [block[role] for block in blocks] for role in blocks[0]}
        arguments = cells, offsets.get(name), counts, partial(solve_without_domain, name)
        terms[name] = temper_blocks(solve_domain(discriminants, *arguments))
    classes, cell_counts = sorted(statistics.count_class_lesions()), Counter[Cell]()
    for key, count in statistics.counts.items():
        cell_counts[key.label, key.domain] += count
    unanchored = [(classes.index(label), n) for label, n in find_unanchored_cells(cell_counts)]
    penalties = compute_penalties(discriminants, terms, counts, unanchored)
    return Solution(discriminants, terms, unanchored, penalties)


def build_predictor(
    statistics: Statistics,
    solution: Solution,
    shape: tuple[int, ...],
    slices: Sequence[slice],
    with_whitening: bool,
) -> Predictor:
    """Concatenate the blocks of a solution.

    Args:
        statistics: The statistics that were solved.
        solution: Their solution.
        shape: Shape of one sample.
        slices: Each block's columns in a flattened sample.
        with_whitening: Whether to include the whitening transforms.

    Returns:
        The predictor, with equal class priors.
    """

    def join_blocks(arrays: Any) -> np.ndarray:
        return np.concatenate(list(arrays), axis=-1, dtype=np.float32)

    shared, domains = solution.discriminants, list(solution.terms.values())
    center, weights = join_blocks(s.center for s in shared), join_blocks(s.weights for s in shared)
    offsets = [np.array([term.offset for term in terms]) for terms in zip(*domains, strict=True)]
    domain_weights, domain_intercepts = [np.zeros_like(o) for o in offsets], np.zeros(len(domains))
    for index, block in enumerate(shared if len(domains) > 1 else []):
        whitened = offsets[index].astype(np.float32) @ block.whitening
        domain_weights[index] = block.temperature * (whitened @ block.whitening.T)
        excess = [terms[index].excess for terms in domains]
        domain_intercepts -= block.temperature * (np.square(whitened).sum(1, float) - excess) / 2
    specific = {index: terms for index, terms in enumerate(domains) if terms[0].weights is not None}
    specific_weights = [join_blocks(term.weights for term in terms) for terms in specific.values()]
    specific_intercepts = [
        np.sum([term.intercepts for term in terms], axis=0) for terms in specific.values()
    ]  # type: ignore[arg-type]
    starts = [(slices[block.index].start, block.width) for block in list_blocks(statistics)]
    return Predictor(
        classes=np.array(sorted(statistics.count_class_lesions())),
        domains=list(solution.terms),
        shape=shape,
        blocks=np.array([(start, start + width) for start, width in starts]),
        center=center,
        weights=weights,
        intercepts=np.sum([s.offsets for s in shared], axis=0) - solution.penalties,
        log_prior=np.zeros(len(weights)),
        offsets=join_blocks(offsets),
        domain_weights=join_blocks(domain_weights),
        domain_intercepts=domain_intercepts,
        specific_indices=np.array(list(specific), np.int64),
        specific_weights=np.array(specific_weights, np.float32).reshape(
            len(specific), *weights.shape
        ),
        specific_intercepts=np.array(specific_intercepts, float).reshape(
            len(specific), len(weights)
        )
        - solution.penalties,
        spreads=np.array([[term.spread for term in terms] for terms in domains], float),
        expected_distances=np.array([s.expected_distances for s in shared]),
        means=join_blocks(s.means - s.center for s in shared),
        whitenings=[s.whitening for s in shared] if with_whitening else [],
    )


def _unpack_scatters(statistics: Statistics, block: Block, keys: list[Key]) -> Iterator[Scatter]:
    return (statistics.scatters[k][block.index].unpack() for k in keys if k in statistics.scatters)

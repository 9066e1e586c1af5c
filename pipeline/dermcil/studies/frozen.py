"""The transfer and few-label studies on caches."""

from collections.abc import Sequence
from pathlib import Path

from dermcil.core.errors import UserError, format_items
from dermcil.core.files import to_path_list
from dermcil.core.progress import ProgressCallback, use_progress
from dermcil.scenarios.pool import assign_dataset_names
from dermcil.storage.cache import read_cache
from dermcil.studies import designs
from dermcil.studies.methods import FrozenMethod
from dermcil.studies.tables import StudyResult, resolve_output_paths

type CachePaths = str | Path | Sequence[str | Path]


def transfer(
    caches: CachePaths,
    *,
    by: str | None = None,
    output: str | Path | None = None,
    progress: ProgressCallback | None = None,
) -> StudyResult:
    """Train `default` on one data set or clinic and test it on another, for every ordered pair.

    Args:
        caches: Caches of one backbone.
        by: `domain`, or a metadata column, whose values divide each data set. The
            values appear in the result, except those with fewer than 10 lesions.
        output: `NAME.csv`, to write the result to it and to `NAME.md`.
        progress: Receiver of progress reports.

    Returns:
        One row for each pair.

    Raises:
        UserError: If an argument or cache is invalid, or there is no pair.
    """
    method = _load_method(caches, output)
    if by is not None and by not in (columns := designs.list_transfer_columns(method.pool)):
        raise UserError(
            f"Unknown metadata column {by!r}. Choose from: {format_items(columns, 40)}. Add "
            "another with --metadata-column of `dermcil prepare` or `dermcil import`."
        )
    with use_progress(progress):
        trials = designs.run_transfer_trials([method], 1, by)
    if not trials:
        raise UserError("Transfer needs two domains. Give two caches, or a clinic column as --by.")
    result = StudyResult("Transfer", trials, [method])
    if output:
        result.save(output)
    return result


def few_labels(
    caches: CachePaths,
    *,
    shares: Sequence[float] = designs.DEFAULT_FRACTIONS,
    seeds: int = 5,
    output: str | Path | None = None,
    progress: ProgressCallback | None = None,
) -> StudyResult:
    """Train `default` on fractions of the labeled lesions.

    Args:
        caches: Caches of one backbone.
        shares: Fractions of each class's training lesions, each in (0, 1].
        seeds: Number of random subsamples for each fraction.
        output: `NAME.csv`, to write the result to it and to `NAME.md`.
        progress: Receiver of progress reports.

    Returns:
        One row for each data set and fraction.

    Raises:
        UserError: If an argument or cache is invalid.
    """
    method = _load_method(caches, output)
    with use_progress(progress):
        trials = designs.run_few_label_trials([method], seeds, shares)
    result = StudyResult("Few labels", trials, [method])
    if output:
        result.save(output)
    return result


def _load_method(paths: CachePaths, output: str | Path | None) -> FrozenMethod:
    if output:  # rejects an invalid output before any work
        resolve_output_paths(Path(output))
    caches = {k: read_cache(path) for k, path in assign_dataset_names(to_path_list(paths)).items()}
    return FrozenMethod.from_caches(next(iter(caches.values())).backbone, caches)

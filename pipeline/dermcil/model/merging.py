"""`merge`: combine models into the model of their pooled images."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dermcil.core.domains import find_confounded_cells
from dermcil.core.errors import UserError, format_items
from dermcil.core.files import to_path_list
from dermcil.core.labels import match_classes
from dermcil.core.progress import ProgressCallback, track_progress, use_progress
from dermcil.model import domains
from dermcil.model.describe import ModelInfo, describe_model
from dermcil.model.file import Model, lock_model, read_model, write_model
from dermcil.model.history import LogEntry
from dermcil.model.vectors import validate_shape

logger = logging.getLogger(__name__)

_HINT = (
    "would count twice. Merge models that share no image, or `dermcil learn` the missing images."
)


def merge(
    models: Sequence[str | Path], output: str | Path, *, progress: ProgressCallback | None = None
) -> ModelInfo:
    """Write the model that training on all the models' images would give, up to rounding.

    Classes are matched by name or synonym, and keep the name that the earliest model gives them.
    Named domains are matched by name. The domain of a model that names none is detected.

    Args:
        models: Two or more model files with equivalent recipes and no image in common.
        output: The new model file. It must not exist.
        progress: Receiver of progress reports.

    Returns:
        A description of the new model.

    Raises:
        UserError: If `output` exists, the models are incompatible or share an ancestor or an
            image, or a class cannot be separated from its domain.
    """
    paths, output = to_path_list(models), Path(output)
    if len(paths) < 2:
        raise UserError(f"merge needs at least two models, got {len(paths)}.")
    with use_progress(progress), lock_model(output):
        if output.exists():
            raise UserError(f"{output} exists, and a merge cannot be undone. Name a new file.")
        # Detection compares a model with the larger ones before it, whatever the given order.
        # Each file is read twice, so that only two models are in memory at a time.
        sort_keys, class_names = _validate_models(paths)
        paths.sort(key=sort_keys.__getitem__, reverse=True)
        merged = _read_renamed_model(paths[0], class_names[paths[0]])
        accepted_classes = _list_confounded_classes(merged)
        for path in track_progress(paths[1:], "merging"):
            model = _read_renamed_model(path, class_names[path])
            accepted_classes += _list_confounded_classes(model)
            if _match_domains(merged, model, path, output):
                accepted_classes += model.lesion_counts
            merged.add_model(model)
        hint = (
            "If it is the camera of another domain, give both one name with `dermcil "
            "rename-domain`, each in its own file; `dermcil info` lists a file's domains."
        )
        domains.validate_separability(merged.count_labelled_cells(), accepted_classes, hint)
        merged.history.append(LogEntry("merge"))
        write_model(merged, output)
    return describe_model(merged, output)


def _validate_models(
    paths: list[Path],
) -> tuple[dict[Path, tuple[int, int, int]], dict[Path, dict[str, str]]]:
    """Check that the models are compatible and disjoint.

    Returns:
        Each model's sort key, and the new names of its classes that are synonyms.
    """
    sort_keys, class_names, classes = {}, {}, set[str]()
    seen, ancestors = np.zeros(0, np.uint64), dict[str, Path]()
    for index, path in enumerate(track_progress(paths, "checking")):
        model = read_model(path)
        if index == 0:
            spec, shape = model.spec, model.shape
        spec.validate_compatibility(model.spec, paths[0], path)
        validate_shape(shape, model.shape, paths[0], path)
        if relatives := [ancestors[entry.id] for entry in model.history if entry.id in ancestors]:
            raise UserError(
                f"{relatives[0]} and {path} descend from one model, whose images {_HINT}"
            )
        ancestors |= {entry.id: path for entry in model.history}
        fingerprints = model.records.get_fingerprints("learned", "labelled", "unlabelled")
        if shared_count := int(np.isin(fingerprints, seen).sum()):
            raise UserError(
                f"{shared_count:,} of the {len(fingerprints):,} images of {path} were also "
                f"learned by {format_items(paths[:index])}, and {_HINT}"
            )
        if not model.records.is_complete:
            logger.warning(
                f"Repeats were not checked in {path}, because "
                f"{model.records.describe_missing_records()}. An image that two of the models "
                "have learned counts twice."
            )
        seen, counts = np.union1d(seen, fingerprints), model.lesion_counts
        class_names[path], notes = match_classes(counts, classes)
        for note in notes:
            logger.info(note)
        classes |= {class_names[path].get(name, name) for name in counts}
        sort_keys[path] = len(counts), sum(counts.values()), int(model.history[0].id, 16)
    return sort_keys, class_names


def _read_renamed_model(path: Path, class_names: dict[str, str]) -> Model:
    model = read_model(path)
    for old, new in class_names.items():
        model.rename_class(old, new)
    return model


def _list_confounded_classes(model: Model) -> list[str]:
    """Return the classes that an ambiguous update added to `model`, which stay accepted."""
    return [label for label, _ in find_confounded_cells(model.count_labelled_cells())[0]]


def _match_domains(merged: Model, model: Model, path: Path, output: Path) -> bool:
    """Rename the domains of `model` for `merged`. Return whether it is an ambiguous new domain."""
    names, is_ambiguous = model.domains, False
    for name in names:
        if not domains.is_automatic_name(name):
            new_name = domains.normalize_domain_name(name, merged.domains)
        elif len(names) == 1:
            new_name, is_ambiguous, notes = domains.detect_update_domain(
                merged.learner, model.learner, f"the images of {path}", output
            )
            for note in notes:
                logger.info(note)
        else:  # detection needs the domain's own scatter, which such a model does not store
            new_name = domains.create_automatic_name([*merged.domains, *model.domains])
            logger.info(f"The domain {name!r} of {path} stays separate, as {new_name!r}.")
        model.rename_domain(name, new_name)
    return is_ambiguous

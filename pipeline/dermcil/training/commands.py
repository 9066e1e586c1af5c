"""`pretrain` and `finetune`: from manifests to a checkpoint and its training curve."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dermcil.core.csv_io import write_csv
from dermcil.core.errors import UserError, format_items
from dermcil.core.files import (
    to_path_list,
    validate_output_suffix,
    validate_replaceable,
    write_text,
)
from dermcil.core.notes import GENERATED_NOTE, UNGROUPED_NOTE
from dermcil.core.progress import ProgressCallback, use_progress
from dermcil.core.transformer_config import SIZES, resolve_config
from dermcil.evaluation.scoring import METRIC_TITLES, score_predictions
from dermcil.scenarios.pool import Pool
from dermcil.storage.checkpoint import CheckpointMetadata, write_checkpoint
from dermcil.training.distributed import join_process_group
from dermcil.training.finetuning import FineTuner
from dermcil.training.initial_model import resolve_initial_model
from dermcil.training.pixels import decode_images
from dermcil.training.pretraining import build_pretrainer
from dermcil.training.resume import Curve, ResumeState, compute_run_key
from dermcil.training.trainer import TrainingConfig, find_best_epoch

logger = logging.getLogger(__name__)


def pretrain(
    manifests: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    size: str = "tiny",
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    image_size: int | None = None,
    variant: str = "full",
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> None:
    """Pretrain the hierarchical transformer on the fixed training split, without labels.

    Repeating an interrupted call resumes it.

    Args:
        manifests: Manifests from `prepare`. Include every data set that will be tested on.
        output: New checkpoint file. `NAME-curve.csv` is written beside it.
        size: `tiny` or `paper`.
        epochs: Passes over the images. None uses the default of `size`.
        batch_size: Images in one step, summed over all processes. None uses the default of `size`.
        learning_rate: Peak of the schedule. None uses the default of `size`.
        image_size: Input side in pixels. None uses the default of `size`.
        variant: `full`, or one of the ablations `single_scale` and `no_merging`.
        seed: Seed of the weights, batches and augmentation. It does not affect the split.
        progress: Receiver of progress reports.

    Raises:
        UserError: If `output` exists, an argument or image is invalid, or training diverges.
    """
    output, architecture = Path(output), resolve_config(size, variant, image_size)
    epochs = SIZES[size].epochs if epochs is None else epochs
    batch_size = SIZES[size].batch_size if batch_size is None else batch_size
    learning_rate = SIZES[size].learning_rate if learning_rate is None else learning_rate
    config = TrainingConfig(epochs, batch_size, learning_rate, seed)
    _validate_output(output)
    with use_progress(progress), join_process_group() as context:
        pool = Pool.from_manifests(to_path_list(manifests))
        indices = pool.select_pretraining_samples()
        if context.is_main:
            counts = f"{len(indices):,} of {len(pool.paths):,}"
            logger.info("Pretraining on %s images: the training split, deduplicated.", counts)
        if context.is_main and pool.ungrouped_datasets:
            logger.warning(
                "%s has images without a lesion or patient id. Adding ids later changes the "
                "split, and the checkpoint cannot then be tested on these images.",
                format_items(pool.ungrouped_datasets),
            )
        pixels = decode_images([pool.paths[index] for index in indices], architecture.image_size)
        seen, settings = pool.fingerprints[indices], config.to_dict()
        run_key = compute_run_key(model=architecture.to_dict(), data=seen[:, 0], **settings)
        state = ResumeState(output, run_key)
        network, trainer = build_pretrainer(architecture, pixels, config, context)
        trainer.run_epochs(state, partial(_report_epoch, output, config))
        if context.is_main:
            step = {"step": "pretrain", "images": pool.count_by_dataset(indices), **settings}
            metadata = CheckpointMetadata(architecture, [], pool.generated, [step])
            write_checkpoint(output, metadata, network.cpu().state_dict(), seen)
            state.path.unlink(missing_ok=True)
            logger.info("Wrote %s. Use it as --backbone, and evaluate with --split fixed.", output)


def finetune(
    manifest: str | Path,
    backbone: str | Path,
    output: str | Path,
    *,
    epochs: int = 100,
    patience: int = 15,
    batch_size: int = 64,
    learning_rate: float | None = None,
    image_size: int | None = None,
    random_weights: bool = False,
    labels: float = 1.0,
    augment: bool = True,
    seed: int = 0,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Train a whole network on the fixed training split, and evaluate it on the test split.

    Repeating an interrupted call resumes it.

    Args:
        manifest: Manifest from `prepare`, with labels.
        backbone: A checkpoint; `tiny` or `paper` for random weights; or `timm:<name>`.
        output: New checkpoint file. `NAME.json` and `NAME-curve.csv` are written beside it.
        epochs: Maximum number of passes over the images.
        patience: Epochs without a higher validation BAAC before training stops.
        batch_size: Images in one step, summed over all processes.
        learning_rate: Peak of the schedule. None uses 3e-4, or 1e-4 above 20 million parameters.
        image_size: Input side in pixels. None uses the backbone's.
        random_weights: Whether to use only the architecture of `backbone`.
        labels: Fraction of each class's training lesions to use, in (0, 1].
        augment: Whether to apply random crops, rotations, flips and color jitter.
        seed: Seed of the new weights, labeled lesions, batches and augmentation.
        progress: Receiver of progress reports.

    Returns:
        The content of `NAME.json`: `accuracy`, `baac`, `macro_f1` and `auroc` in percent, their
        `intervals`, `classes`, `confusion`, `test_images` and the settings under `method`.

    Raises:
        UserError: If `output` exists, an argument or image is invalid, the split has too few
            samples, the backbone was trained on a test lesion, or training diverges.
    """
    output, metrics_path = Path(output), _get_sibling_path(Path(output), ".json")
    _validate_output(output)
    validate_replaceable(metrics_path, rb'\{\s*"accuracy":', "metrics of `finetune`")
    model = resolve_initial_model(str(backbone), image_size, random_weights)
    rate = model.default_learning_rate if learning_rate is None else learning_rate
    config = TrainingConfig(epochs, batch_size, rate, seed, patience)
    with use_progress(progress), join_process_group() as context:
        pool = Pool.from_manifests([Path(manifest)])
        pool.validate_unseen(model.fingerprints)
        split = pool.select_training_split(fraction=labels, seed=seed)
        test = pool.select_test_samples(split.classes)
        pixels = decode_images(pool.paths, model.image_size)
        tuner = FineTuner(model, split, pixels, config, context, augment)
        settings = config.to_dict() | {"augment": augment}
        key = compute_run_key(model=model.identity, data=split.describe_samples(pool), **settings)
        state = ResumeState(output, key)
        epoch = find_best_epoch(tuner.train_network(state, partial(_report_epoch, output, config)))
        logits = tuner.compute_logits(test)
        metrics = score_predictions(pool, test, pool.labels[test], split.classes, logits)
    generated = pool.generated or model.metadata.generated
    step = {"step": "finetune", "images": pool.count_by_dataset(split.train), **model.recipe}
    step |= settings | {"best_epoch": epoch}
    metrics["method"] = step | {"generated": generated, "grouped": not pool.ungrouped_datasets}
    if context.is_main:
        write_text(metrics_path, json.dumps(metrics, indent=1) + "\n")
        steps = [*model.metadata.steps, step]
        metadata = CheckpointMetadata(model.metadata.shape, split.classes, generated, steps)
        seen = np.append(model.fingerprints, pool.fingerprints[np.append(split.train, split.val)])
        write_checkpoint(output, metadata, tuner.network.cpu().state_dict(), seen)
        state.path.unlink(missing_ok=True)
        logger.info("Epoch %d was the best. On %s test images:", epoch, f"{len(test):,}")
        for key, title in METRIC_TITLES.items():
            if metrics[key] is not None:
                logger.info("  %-10s%6.2f", title, metrics[key])
        for note in [UNGROUPED_NOTE] * bool(pool.ungrouped_datasets) + [GENERATED_NOTE] * generated:
            logger.warning(note)
        logger.info("Wrote %s", output)
    return metrics


def get_curve_path(output: Path) -> Path:
    """Return the path of the training curve that belongs to the checkpoint `output`."""
    return _get_sibling_path(output, "-curve.csv")


def _get_sibling_path(output: Path, suffix: str) -> Path:
    return output.with_name(output.name.removesuffix(".safetensors") + suffix)


def _validate_output(output: Path) -> None:
    """Reject any existing file, because an earlier checkpoint may hold days of training."""
    validate_output_suffix(output, ".safetensors")
    if output.exists():
        raise UserError(f"output {output} exists. Name a new file, or delete that one first.")
    validate_replaceable(get_curve_path(output), rb"epoch,loss,", "training curve")


def _report_epoch(output: Path, config: TrainingConfig, curve: Curve) -> None:
    write_csv(pd.DataFrame(curve), get_curve_path(output), "%.6g")
    values = (f"{name} {value:.3f}" for name, value in curve[-1].items() if name != "epoch")
    logger.info("epoch %d of %d: %s", len(curve), config.epochs, ", ".join(values))

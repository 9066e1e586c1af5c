"""Metrics of one classifier on a pool's test samples, without a sequence of tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dermcil.evaluation.metrics import compute_metrics
from dermcil.evaluation.runner import FoldPredictions, encode_labels
from dermcil.scenarios.pool import Pool

METRIC_TITLES = {"accuracy": "Accuracy", "baac": "BAAC", "macro_f1": "Macro F1", "auroc": "AUROC"}


def score_predictions(
    pool: Pool, indices: np.ndarray, labels: np.ndarray, classes: Sequence[str], scores: np.ndarray
) -> dict[str, Any]:
    """Compute the metrics of one set of predictions.

    Args:
        pool: Samples, whose groups are the unit of the bootstrap.
        indices: Indices of the N test samples in `pool`.
        labels: True class name of each test sample.
        classes: Class name of each column of `scores`.
        scores: N × classes log-probabilities, up to a constant for each sample.

    Returns:
        The metrics of `METRIC_TITLES`, and `intervals`, `classes`, `confusion` and `test_images`.
    """
    codes, no_steps = encode_labels(labels, classes), np.zeros((0, len(indices)), int)
    folds = np.zeros(len(indices), int)
    predictions = FoldPredictions([list(classes)], indices, folds, codes, scores, no_steps)
    metrics, details = compute_metrics(predictions, pool.groups[indices])
    return {name: metrics[name] for name in METRIC_TITLES} | {
        "intervals": {name: metrics["intervals"].get(name) for name in METRIC_TITLES},
        "classes": list(classes),
        "confusion": details["confusion"],
        "test_images": len(indices),
    }

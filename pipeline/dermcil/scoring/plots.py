"""The plots of `score`: the confusion matrix, ROC curves and the reliability diagram."""

import io
import warnings
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from dermcil.evaluation.bootstrap import divide_or_nan
from dermcil.evaluation.metrics import CALIBRATION_BIN_COUNT
from dermcil.evaluation.runner import FoldPredictions
from dermcil.report import labels
from dermcil.report.figures import canvas
from dermcil.report.figures.canvas import AMBER, BLUE, GREEN, GREY, PINK, RED, SKY_BLUE, TEXT_COLOUR

PNG_HEADER_PATTERN = rb"(?s)\x89PNG.{,100}Software\x00dermcil"
_MAX_ANNOTATED_CLASSES = 12
_LEGEND_ROW_COUNT = 20


def _draw_confusion(axes: Axes, predictions: FoldPredictions, metrics: dict[str, Any]) -> None:
    counts, names = np.array(metrics["confusion"]), map(canvas.truncate_label, predictions.classes)
    percentages, size = 100 * divide_or_nan(counts, counts.sum(axis=1, keepdims=True)), len(counts)
    image = axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    axes.figure.colorbar(
        image, cax=axes.inset_axes((1.03, 0, 0.03, 1)), label="% of the true class"
    )
    for row, column in np.argwhere(counts).tolist() if size <= _MAX_ANNOTATED_CLASSES else []:
        colour = "white" if percentages[row, column] > 55 else TEXT_COLOUR
        axes.text(column, row, f"{counts[row, column]:,}", color=colour, ha="center", va="center")
    tick_labels, font_size = list(names), min(8, 220 / size)
    axes.set_xticks(range(size), tick_labels, rotation=90, size=font_size)
    axes.set_yticks(range(size), tick_labels, size=font_size)
    axes.set(title="Confusion matrix (images)", xlabel="Predicted class", ylabel="True class")


def _draw_roc(axes: Axes, predictions: FoldPredictions, metrics: dict[str, Any]) -> None:
    classes, names = predictions.classes, []
    colours = cycle([BLUE, RED, GREEN, TEXT_COLOUR, AMBER, PINK, SKY_BLUE])
    line_styles = cycle(["-"] * 7 + ["--"] * 7 + ["-."] * 7)
    for code, name in enumerate(classes):
        is_positive = predictions.true_labels == code
        if name not in metrics["unknown_classes"] and 0 < is_positive.sum() < len(is_positive):
            x, y, _ = roc_curve(is_positive, predictions.probabilities[:, code])
            axes.plot(100 * x, 100 * y, color=next(colours), ls=next(line_styles), lw=1.2)
            names.append(f"{canvas.truncate_label(name)} (AUROC {100 * auc(x, y):.1f})")
    referral = metrics["referral"]
    if referral and None not in (referral["sensitivity"], referral["specificity"]):
        axes.plot(
            100 - referral["specificity"],
            referral["sensitivity"],
            "o",
            color=TEXT_COLOUR,
            mfc="white",
        )
        names.append(f"refer: {canvas.truncate_label(', '.join(referral['targets']))}")
    if names:
        options: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        axes.legend(list(axes.lines), names, ncols=-(-len(names) // _LEGEND_ROW_COUNT), **options)
    axes.set(
        title="ROC, one class against the rest",
        xlabel="100 − specificity (%)",
        ylabel="Sensitivity (%)",
    )
    _draw_diagonal(axes)


def _draw_reliability(axes: Axes, predictions: FoldPredictions, metrics: dict[str, Any]) -> None:
    codes, confidence = predictions.true_labels, predictions.probabilities.max(axis=1)
    weights = 1 / np.bincount(codes)[codes]  # as in the calibration error

    def sum_by_bin(values: np.ndarray | float) -> np.ndarray:
        return np.histogram(confidence, CALIBRATION_BIN_COUNT, (0, 1), weights=weights * values)[0]

    totals, width = sum_by_bin(1), 100 / CALIBRATION_BIN_COUNT
    x, y = (
        100 * sum_by_bin(v)[totals > 0] / totals[totals > 0]
        for v in (confidence, predictions.predicted_labels == codes)
    )
    centres = width * (np.arange(CALIBRATION_BIN_COUNT) + 0.5)
    axes.bar(
        centres,
        100 * totals / totals.sum(),
        0.9 * width,
        color=canvas.LIGHT_GREY,
        label="Share of the images",
    )
    axes.plot(x, y, "o-", color=BLUE, ms=4, lw=1.2, label="Accuracy")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    title = f"Reliability (calibration error {metrics['calibration_error']:.3f})"
    axes.set(
        title=title,
        xlabel="Probability of the predicted class (%)",
        ylabel="%, classes weighted equally",
    )
    _draw_diagonal(axes)


def _draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], ":", color=GREY, lw=0.8)
    axes.set(xlim=(-2, 102), ylim=(-2, 102), aspect="equal")


PLOTS: dict[str, Callable[[Axes, FoldPredictions, dict[str, Any]], None]] = {
    "confusion": _draw_confusion,
    "roc": _draw_roc,
    "reliability": _draw_reliability,
}


def render_plot(name: str, predictions: FoldPredictions, metrics: dict[str, Any]) -> bytes:
    """Draw one plot, ignoring the user's matplotlibrc.

    Args:
        name: Key of `PLOTS`.
        predictions: The model's predictions.
        metrics: The content of the JSON file.

    Returns:
        A PNG file that starts with `PNG_HEADER_PATTERN`.
    """
    buffer = io.BytesIO()
    with (
        style.context(["default", {"font.size": 8, "text.parse_math": False}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(4.6, 4.6), dpi=canvas.DPI)
        PLOTS[name](figure.add_subplot(), predictions, metrics)
        if metrics["generated"]:
            figure.suptitle(labels.GENERATED_WARNING, color=RED, weight="bold")
        figure.savefig(buffer, format="png", bbox_inches="tight", metadata={"Software": "dermcil"})
    return buffer.getvalue()

"""Figures that show the similarity of the classes: confusion matrices and t-SNE."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from dermcil.evaluation.bootstrap import divide_or_nan
from dermcil.evaluation.methods import resolve_method
from dermcil.report.figures import canvas
from dermcil.report.figures.canvas import AMBER, BLUE, GREEN, PINK, RED, SKY_BLUE, TEXT_COLOUR
from dermcil.report.results import PairResults

_MAX_ANNOTATED_CLASSES = 12  # A larger matrix has a colour bar instead of numbers.
_COLOURS = (BLUE, RED, GREEN, TEXT_COLOUR, AMBER, PINK, SKY_BLUE)
_MARKERS = "o^sDvP"  # 6 markers and 7 colours give 42 distinct combinations.
_TSNE_WIDTH = 3.4  # inches


def _measure_class_labels(*pairs: PairResults) -> float:
    return canvas.measure_label_width(canvas.truncate_label(n) for p in pairs for n in p.classes)


def _compute_confusion_layout(pairs: Sequence[PairResults]) -> canvas.Layout:
    class_count = max(len(pair.classes) for pair in pairs)
    side, margin = min(max(2.7, 0.14 * class_count), 9), _measure_class_labels(*pairs) + 0.3
    right = 0.25 if class_count <= _MAX_ANNOTATED_CLASSES else 0.6
    return canvas.Layout(side, side, margin, margin, right)


def _draw_confusion(axes: Axes, pair: PairResults) -> None:
    key, result = next(iter(pair.completed.items()))
    counts = np.array(result.details["confusion"])
    percentages, size = 100 * divide_or_nan(counts, counts.sum(axis=1, keepdims=True)), len(counts)
    edges, names = np.arange(size + 1) - 0.5, list(map(canvas.truncate_label, pair.classes))
    mesh = axes.pcolormesh(edges, edges, percentages, cmap="Blues", vmin=0, vmax=100)
    if size <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            percentage = percentages[row, column]
            text = f"{percentage:.0f}" if percentage >= 1 else "<1"
            colour = "white" if percentage > 55 else TEXT_COLOUR
            axes.text(column, row, text, color=colour, size=7.5, ha="center", va="center")
    else:
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.025, 1)))
    tasks = [] if pair.scenario == "domain" else pair.metadata["tasks"]
    task_boundaries = np.cumsum([len(task) for task in tasks[:-1]]) - 0.5
    for draw_lines in (axes.hlines, axes.vlines):
        draw_lines(task_boundaries, edges[0], edges[-1], color=canvas.GREY, lw=0.6)
    axes.set_xticks(range(size), names, rotation=90 if size * max(map(len, names)) > 36 else 0)
    axes.set_yticks(range(size), names)
    axes.set(xlabel=f"Prediction of {resolve_method(key).title} (% of row)", ylabel="True class")
    axes.invert_yaxis()
    axes.spines[:].set_visible(True)


def _count_legend_columns(pair: PairResults) -> int:
    return max(2, int(_TSNE_WIDTH // (_measure_class_labels(pair) + 0.2)))


def _compute_tsne_layout(pairs: Sequence[PairResults]) -> canvas.Layout:
    row_count = max(-(-len(pair.classes) // _count_legend_columns(pair)) for pair in pairs)
    return canvas.Layout(_TSNE_WIDTH, 3.0, left=0.2, bottom=0.25 + 0.16 * row_count)


def _draw_tsne(axes: Axes, pair: PairResults) -> None:
    for name, colour, marker in zip(pair.classes, cycle(_COLOURS), cycle(_MARKERS)):
        x, y = np.reshape(pair.projection.get(name, []), (-1, 2)).T
        axes.plot(x, y, marker, color=colour, ms=2.8, mew=0, alpha=0.8)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=canvas.LIGHT_GREY)
    spacing = {"markerscale": 2, "handlelength": 1, "handletextpad": 0.3, "columnspacing": 1}
    canvas.add_legend(axes, pair.classes, 0, ncols=_count_legend_columns(pair), **spacing)


CONFUSION = canvas.Chart(
    "confusion",
    "Confusion matrices",
    "Predictions for the test images of each class after the last task. Lines separate the tasks: "
    "an error outside the diagonal blocks confuses classes that were never trained together.",
    _compute_confusion_layout,
    _draw_confusion,
)
TSNE = canvas.Chart(
    "map",
    "t-SNE of the embeddings",
    "The final readout of a sample that is as class-balanced as the data allows. t-SNE preserves "
    "nearest neighbours; large distances are not meaningful.",
    _compute_tsne_layout,
    _draw_tsne,
)

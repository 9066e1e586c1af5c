"""Figures that compare methods."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dermcil.evaluation.methods import resolve_method
from dermcil.report import labels
from dermcil.report.differences import parse_interval
from dermcil.report.figures import canvas
from dermcil.report.figures.canvas import Chart, Layout
from dermcil.report.results import PairResults

# Colour and marker by section, in the overview's order, and by method.
_SECTION_STYLES = {
    "ours": (canvas.BLUE, "o"),
    "plugin": (canvas.TEXT_COLOUR, "P"),
    "paper": (canvas.RED, "s"),
    "field": (canvas.GREEN, "D"),
    "adapted": (canvas.PINK, "v"),
    "reference": (canvas.GREY, "o"),
}
_STYLES = {"default": (canvas.BLUE, "o"), "mlp": (canvas.RED, "s"), "nmc": (canvas.AMBER, "^")}
_FOOTNOTE_SYMBOLS = {
    labels.TASK_ID_NOTE: " *",
    labels.JOINT_TRAINING_NOTE: " †",
    labels.STORES_EXAMPLES_NOTE: " ‡",
}


def _format_method_label(pair: PairResults, key: str) -> str:
    row = labels.create_method_row([pair], key, {})
    title = row.title.removesuffix(", last layer only").removesuffix(", all layers")
    title = title.removesuffix(" regression")
    title, readout = canvas.truncate_label(title), pair.get_result(key).metadata.get("readout")
    if readout == "layers" or resolve_method(key).readout:
        title += ", layers" if readout == "layers" else ", last layer"
    return title + "".join(_FOOTNOTE_SYMBOLS[text] for text in row.footnotes)


def _group_methods(pair: PairResults) -> dict[str, list[str]]:
    return {s: keys for s in _SECTION_STYLES if (keys := labels.list_method_keys([pair], [s]))}


def _compute_overview_layout(pairs: Sequence[PairResults]) -> Layout:
    line_count = max(sum(len(keys) + 1 for keys in _group_methods(p).values()) for p in pairs)
    texts = [_format_method_label(p, k) for p in pairs for k in chain(*_group_methods(p).values())]
    left = max(1.55, canvas.measure_label_width(["", *texts]))
    return Layout(2.25, 0.165 * line_count + 0.1, left, bottom=0.65, right=0.5)


def _draw_overview(axes: Axes, pair: PairResults) -> None:
    draw_text = partial(axes.text, transform=axes.get_yaxis_transform(), ha="right", va="center")
    y = 0
    for section, keys in _group_methods(pair).items():
        colour, _ = _SECTION_STYLES[section]
        draw_text(-0.03, y, labels.SECTION_TITLES[section], color=colour, weight="bold", size=7.5)
        for key in keys:
            y += 1
            cell = pair.get_result(key).create_cell("baac", with_interval=True)
            draw_text(-0.03, y, _format_method_label(pair, key))
            draw_text(1.19, y, "skipped" if cell.value is None else f"{cell.value:.1f}")
            if cell.interval:
                axes.plot(cell.interval, [y, y], color=colour, lw=1.3)
            if cell.value is not None:
                fill = "white" if pair.is_reference(key) else colour
                axes.plot(cell.value, y, "o", color=colour, mfc=fill, ms=4, clip_on=False)
        y += 1
    if "default" in pair.completed:
        axes.axvline(pair.completed["default"].metrics["baac"], color=canvas.BLUE, lw=0.6, ls=":")
    axes.set(xlim=(0, 100), ylim=(y - 0.3, -0.6), yticks=[], xlabel="BAAC (%), with 95% interval")
    axes.grid(axis="x")
    if any(labels.create_method_row([pair], key, {}).footnotes for key in pair.completed):
        legend = "* receives the task id    † joint training    ‡ stores examples"
        font: dict[str, Any] = {"ha": "center", "size": 7, "color": canvas.GREY}
        axes.annotate(legend, (0.27, 0), (0, -38), "axes fraction", "offset points", **font)


def _select_methods(pair: PairResults, *sections: str) -> dict[str, tuple[str, str]]:
    """Return the styles of the completed headline methods and of the best one in each section."""
    best = {key: _SECTION_STYLES[s] for s in sections if (key := pair.find_best_method(s))}
    return {key: style for key, style in (_STYLES | best).items() if key in pair.completed}


def _add_method_legend(axes: Axes, keys: Sequence[str]) -> None:
    titles = [resolve_method(key).title for key in keys]
    column_count = 3 if max(map(len, titles), default=0) <= 14 else 2
    canvas.add_legend(axes, titles, 26, ncols=column_count, columnspacing=1)


def _draw_after_task(axes: Axes, pair: PairResults) -> None:
    styles = _select_methods(pair, "field", "adapted", "plugin")
    steps = np.arange(1, len(pair.metadata["tasks"]) + 1)
    for key, (colour, marker) in styles.items():
        baac = np.array(pair.completed[key].details["after_task"], float)
        zorder = 3 if key == "default" else 2
        axes.plot(steps, baac, f"-{marker}", c=colour, ms=4, lw=1.4, zorder=zorder, clip_on=False)
    axes.set(xlim=(0.8, len(steps) + 0.2), ylim=(0, 100), xticks=steps[:: 1 + len(steps) // 16])
    axes.set(xlabel="After task", ylabel="BAAC over the classes so far (%)")
    axes.grid(axis="y")
    _add_method_legend(axes, list(styles))


def _format_class_labels(pair: PairResults) -> list[str]:
    return [f"{canvas.truncate_label(name)} ({size:,})" for name, size in pair.class_sizes.items()]


def _compute_recall_layout(pairs: Sequence[PairResults]) -> Layout:
    height = max(2.4, 0.24 * max(len(pair.classes) for pair in pairs))
    left = canvas.measure_label_width(text for pair in pairs for text in _format_class_labels(pair))
    return Layout(2.7, height, left, bottom=0.85)


def _draw_recall(axes: Axes, pair: PairResults) -> None:
    styles, y = _select_methods(pair, "plugin"), np.arange(len(pair.classes))
    for index, (key, (colour, marker)) in enumerate(styles.items()):
        details, offset = pair.completed[key].details, 0.72 * ((index + 0.5) / len(styles) - 0.5)
        intervals = [
            parse_interval(bounds) or (np.nan,) * 2 for bounds in details["recall_intervals"]
        ]
        axes.hlines(y + offset, *np.transpose(intervals), color=colour, lw=1.1)
        recall = np.array(details["recall"], float)
        axes.plot(recall, y + offset, marker, color=colour, ms=3.5, clip_on=False)
    axes.hlines(y[1:] - 0.5, 0, 100, color=canvas.LIGHT_GREY, lw=0.6)
    axes.set_yticks(y, _format_class_labels(pair))
    axes.tick_params(axis="y", pad=5)
    axes.set(xlim=(0, 100), ylim=(len(y) - 0.5, -0.5), xlabel="Recall (%), with 95% interval")
    axes.grid(axis="x")
    _add_method_legend(axes, list(styles))


OVERVIEW = Chart(
    "overview",
    "Balanced accuracy by method",
    "After the last task, with 95% intervals. Hollow points are references that receive the task "
    "id or train on all tasks jointly. The dotted line is the default learner. Methods labelled "
    "“layers” use several layers of the backbone; the others use its last layer.",
    _compute_overview_layout,
    _draw_overview,
)
AFTER_TASK = Chart(
    "after-task",
    "Accuracy after each task",
    "BAAC over the classes learned so far, for the default learner, the paper's two methods, and "
    "the best closed-form, adapted and plug-in method if one is configured.",
    lambda pairs: Layout(3.0, 2.1, left=0.6, bottom=1.0),
    _draw_after_task,
)
RECALL = Chart(
    "recall",
    "Recall by class",
    "After the last task, with 95% intervals. The classes are in task order, each with its number "
    "of test images. Of the plug-in methods, the best is shown.",
    _compute_recall_layout,
    _draw_recall,
)

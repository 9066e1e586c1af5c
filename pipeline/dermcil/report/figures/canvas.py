"""Layout and encoding of a chart as a grid of equally sized panels."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy
from PIL import Image

from dermcil.report import labels
from dermcil.report.results import PairResults

# The Okabe-Ito palette, which is distinguishable with every common colour vision deficiency.
BLUE, RED, GREEN = "#0072B2", "#D55E00", "#009E73"
AMBER, PINK, SKY_BLUE = "#E69F00", "#CC79A7", "#56B4E9"
TEXT_COLOUR, GREY, LIGHT_GREY = "#1c2430", "#667085", "#e4e7ec"
DPI = 200
_TITLE_HEIGHT = 0.5  # inches
_MAX_LABEL_LENGTH = 26
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": LIGHT_GREY,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], TEXT_COLOUR),
}


@dataclass(frozen=True)
class Layout:
    """The dimensions of one panel, in inches.

    Attributes:
        width: Width of the axes.
        height: Height of the axes.
        left: Margin to the left of the axes.
        bottom: Margin below the axes.
        right: Margin to the right of the axes.
    """

    width: float
    height: float
    left: float
    bottom: float
    right: float = 0.2


@dataclass(frozen=True)
class Chart:
    """The definition of a figure.

    Attributes:
        key: Stem of the output files.
        title: Heading on the page.
        caption: Text below the heading.
        compute_layout: Returns a panel size that fits all pairs.
        draw_panel: Draws one pair on its axes.
    """

    key: str
    title: str
    caption: str
    compute_layout: Callable[[Sequence[PairResults]], Layout]
    draw_panel: Callable[[Axes, PairResults], None]


@dataclass(frozen=True)
class RenderedChart:
    """The encoded images of a chart.

    Attributes:
        chart: The definition.
        pdf: The whole figure as PDF.
        png: The whole figure as PNG.
        panels: One WebP image per pair, for the page.
    """

    chart: Chart
    pdf: bytes
    png: bytes
    panels: list[bytes]


def truncate_label(label: str) -> str:
    """Shorten `label` to one line of at most 26 characters.

    The middle is removed, because names often differ only at the end.
    """
    label, half = " ".join(label.split()), _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:half]}…{label[1 - half :]}"


def measure_label_width(texts: Iterable[str]) -> float:
    """Return the estimated width of the longest of `texts`, in inches."""
    return 0.15 + 0.068 * max(map(len, texts))


def add_legend(axes: Axes, names: Sequence[str], offset: float, **options: Any) -> None:
    """Add a legend below the axes.

    Args:
        axes: Axes with one plotted line per name.
        names: Label of each line, in plotting order.
        offset: Distance from the axes, in points.
        **options: Keyword arguments of `Axes.legend`.
    """
    anchor = offset_copy(axes.transAxes, axes.get_figure(), y=-offset, units="points")  # type: ignore[arg-type]
    options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": anchor}
    legend = axes.legend(list(axes.lines), ["label"] * len(names), **options)
    # Set afterwards, because a legend may drop a label that starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(truncate_label(name))


def render_chart(chart: Chart, pairs: Sequence[PairResults]) -> RenderedChart:
    """Draw and encode a chart, ignoring the user's matplotlibrc.

    Args:
        chart: The figure's definition.
        pairs: Results, one panel each.

    Returns:
        The encoded images.
    """
    layout = chart.compute_layout(pairs)
    column_count = 2 if len(pairs) == 4 else min(len(pairs), 3)
    grid = np.array([column_count, -(-len(pairs) // column_count)])
    width = layout.left + layout.width + layout.right
    pixels = np.ceil(np.array([width, layout.bottom + layout.height + _TITLE_HEIGHT]) * DPI)
    inches = pixels / DPI
    positions = [np.array(divmod(index, column_count)[::-1]) for index in range(len(pairs))]
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure_width, figure_height = inches * grid + 1e-6
        figure = Figure(figsize=(figure_width, figure_height), dpi=DPI)
        for pair, (column, row) in zip(pairs, positions, strict=True):
            corner = inches * (column, grid[1] - 1 - row) + (layout.left, layout.bottom)
            box = np.array([corner, (layout.width, layout.height)]) / (inches * grid)
            axes = figure.add_axes(tuple(box.ravel()))
            chart.draw_panel(axes, pair)
            _draw_title(axes, pair, (width / 2 - layout.left) / layout.width, inches[0])
        pdf, canvas = io.BytesIO(), FigureCanvasAgg(figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Title": chart.title})
    # `tolist` converts to Python integers, which Pillow requires.
    boxes = [np.ravel(pixels * [xy, xy + 1]).astype(int).tolist() for xy in positions]
    crops = [image.crop(tuple(box)) for box in boxes]
    panels = [_encode_image(crop, "WEBP", lossless=True, method=2, quality=30) for crop in crops]
    return RenderedChart(chart, pdf.getvalue(), _encode_image(image, "PNG", dpi=(DPI, DPI)), panels)


def _draw_title(axes: Axes, pair: PairResults, centre: float, panel_width: float) -> None:
    is_generated = pair.metadata["generated"]
    font_size = min(9.5, 100 * panel_width / len(pair.title))
    lines = [(pair.title, 20 if is_generated else 12, font_size, TEXT_COLOUR)]
    if is_generated:
        lines.append((labels.GENERATED_WARNING, 8, 7.5, RED))
    for text, offset, size, colour in lines:
        font: dict[str, Any] = {"size": size, "color": colour, "weight": "bold", "ha": "center"}
        axes.annotate(text, (centre, 1), (0, offset), "axes fraction", "offset points", **font)


def _encode_image(image: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()

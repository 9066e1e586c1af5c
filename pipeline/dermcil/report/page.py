"""Rendering of the report as one self-contained HTML page without scripts."""

from base64 import b64encode
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from dermcil.report import labels, overview
from dermcil.report.contents import Report
from dermcil.report.document import Section, Table, format_value
from dermcil.report.figures.canvas import RenderedChart


def render_page(report: Report, figures: Sequence[RenderedChart]) -> str:
    """Render `index.html`.

    Args:
        report: Tables and text.
        figures: Charts to embed. The first one appears in the summary.

    Returns:
        The HTML source, with all text escaped.
    """
    environment = Environment(
        loader=PackageLoader("dermcil.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["encode_base64"] = lambda content: b64encode(content).decode()
    environment.tests["table"] = lambda block: isinstance(block, Table)
    environment.tests["section"] = lambda block: isinstance(block, Section)
    environment.globals.update(format_value=format_value, labels=labels, overview=overview)
    return environment.get_template("page.html").render(report=report, figures=figures)

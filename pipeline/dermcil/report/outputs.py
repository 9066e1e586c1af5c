"""Writing of the report's files."""

import json
from pathlib import Path

from dermcil.core.csv_io import write_csv
from dermcil.core.files import write_bytes, write_text
from dermcil.core.progress import track_progress
from dermcil.report import dataframes, latex, markdown, page
from dermcil.report.contents import Report
from dermcil.report.figures import canvas, classes, methods
from dermcil.report.results import PairResults

CHARTS = (methods.OVERVIEW, methods.AFTER_TASK, classes.CONFUSION, methods.RECALL, classes.TSNE)


def write_report(report: Report, output_directory: Path) -> None:
    """Write all tables, figures and the HTML page. Equal results give byte-identical files.

    Args:
        report: Content to write.
        output_directory: Directory that receives `index.html`; it is created if missing.
    """
    texts = {
        "replication.md": markdown.render(report.replication),
        "details.md": markdown.render(report.details),
        "rows.json": json.dumps({p.name: _get_metrics(p) for p in report.pairs}, indent=1) + "\n",
    }
    for name, tables in report.tables.items():
        write_csv(dataframes.build_wide_frame(tables), output_directory / f"{name}.csv")
        texts[f"{name}.md"] = markdown.render(*tables)
        texts[f"{name}.tex"] = latex.render_tables(*tables)
    write_csv(dataframes.build_long_frame(report), output_directory / "details.csv", "%.12g")
    figures = [canvas.render_chart(c, report.pairs) for c in track_progress(CHARTS, "figures")]
    for figure in figures:
        for suffix, content in (("pdf", figure.pdf), ("png", figure.png)):
            write_bytes(output_directory / "figures" / f"{figure.chart.key}.{suffix}", content)
    for name, text in (texts | {"index.html": page.render_page(report, figures)}).items():
        write_text(output_directory / name, text)


def _get_metrics(pair: PairResults) -> dict[str, dict[str, float | None]]:
    """Return the metrics that DVC and `dermcil compare` read. A skipped method has none."""
    names = ["baac", "forgetting", *(["baac_within_domain"] if pair.has_domain_metric else [])]
    return {
        key: {name: result.metrics[name] for name in names}
        for key, result in pair.completed.items()
    } | {
        f"published_{key}": {"reported": result.metrics["reported"]}
        for key, result in pair.published.items()
        if not result.skip_reason
    }

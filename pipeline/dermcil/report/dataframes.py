"""Conversion of tables to data frames, for CSV files with one header line and plain numbers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dermcil.report import labels
from dermcil.report.contents import Report
from dermcil.report.document import Section, Table, TableRow


def build_wide_frame(tables: Sequence[Table]) -> pd.DataFrame:
    """Build the content of `tableN.csv`.

    Args:
        tables: A table and its continuations. They share no metric column, which keeps quoted
            values separate from measured ones.

    Returns:
        One record per table row.
    """
    frame = pd.DataFrame([_build_record(table, row) for table in tables for row in table.rows])
    frame["notes"] = frame.pop("notes")
    if warning := tables[0].warning:
        frame.insert(1, "warning", warning)
    return frame


def build_long_frame(report: Report) -> pd.DataFrame:
    """Return the content of `details.csv`: one record per numeric cell of `report.details`."""
    sections = [block for block in report.details.blocks if isinstance(block, Section)]
    records = [
        {
            "pair": pair.name,
            "warning": labels.format_warning([pair]),
            "table": table.key,
            "row": row.key,
            "measure": column.key,
            "value": cell.value,
            "low": cell.interval and cell.interval[0],
            "high": cell.interval and cell.interval[1],
            "images": cell.image_count,
            "notes": " ".join(cell.footnotes),
        }
        for pair, section in zip(report.pairs, sections, strict=True)
        for table in section.iter_tables()
        for row in table.rows
        for column in table.columns
        if column.style != "text"
        if (cell := row.get_cell(column)).value is not None or cell.footnotes
    ]
    frame = pd.DataFrame(records).astype({"low": float, "high": float, "images": "Int64"})
    return frame if report.details.warning else frame.drop(columns="warning")


def _build_record(table: Table, row: TableRow) -> dict[str, Any]:
    record: dict[str, Any] = {"method": row.title, "row": row.key, "section": row.section}
    notes = list(row.footnotes)
    for column in table.columns:
        cell, group, key = row.get_cell(column), column.group, column.key
        record[key] = cell.value
        if column.is_ranked:
            record[f"{key}_low"], record[f"{key}_high"] = cell.interval or (None, None)
            record[f"{key}_best"] = cell.is_best
        footnotes = group.footnotes + cell.footnotes
        notes += [f"[{group.title}, {group.subtitle}] {text}" for text in footnotes]
    return record | {"notes": " ".join(dict.fromkeys(notes))}

"""CSV output that is safe from formula injection in spreadsheets."""

import re
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from dermcil.core.files import write_atomically

# A spreadsheet evaluates a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def escape_formula(value: object) -> object:
    """Return `value`, with a leading apostrophe if a spreadsheet would evaluate it."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def unescape_formula(text: str) -> str:
    """Return `text` without the apostrophe that `escape_formula` added, if any."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def write_csv(table: pd.DataFrame, path: Path, float_format: str | None = None) -> None:
    """Write a table atomically, without its index and with formulas escaped.

    Args:
        table: The table. Its column names are escaped too.
        path: File to create or replace.
        float_format: Format string for floats, such as "%.8g".
    """
    escaped = table.apply(lambda c: c if is_numeric_dtype(c) else c.map(escape_formula))
    header = [str(escape_formula(name)) for name in table.columns]
    with write_atomically(path) as partial:
        escaped.to_csv(
            partial, index=False, header=header, float_format=float_format, lineterminator="\n"
        )

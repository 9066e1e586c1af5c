"""A format-independent document model. Its text is plain; each renderer escapes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby, product
from string import ascii_lowercase
from typing import Literal

type Style = Literal["text", "percent", "difference", "fraction", "count", "bytes"]
type Footnotes = tuple[str, ...]
type Block = str | Table | Section

_FORMAT_SPECS = {"percent": "z.2f", "difference": "+z.2f", "fraction": ".3f", "count": ","}


def format_value(value: float | str | None, style: Style = "percent") -> str:
    """Format a cell value for display.

    Args:
        value: A number, text (returned unchanged) or None (shown as a dash).
        style: Number format. "bytes" selects a decimal unit from B to GB.

    Returns:
        The unescaped text.
    """
    if value is None:
        return "–"
    if isinstance(value, str):
        return value
    if style == "bytes":
        power = sum(value >= 999.95 * 1000**step for step in range(3))
        return f"{value / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB')[power]}"
    return format(value, _FORMAT_SPECS[style]).replace("-", "−")


@dataclass(frozen=True)
class Cell:
    """One value in a table.

    Attributes:
        value: A number or text; None if undefined.
        interval: Lower and upper bound of the 95% confidence interval.
        image_count: Number of test images that `value` was computed from.
        is_best: Whether to highlight the value as the highest in its column.
        footnotes: Texts of the footnotes on this cell.
    """

    value: float | str | None = None
    interval: tuple[float, float] | None = None
    image_count: int | None = None
    is_best: bool = False
    footnotes: Footnotes = ()

    def format_annotation(self, style: Style = "percent") -> str:
        """Format the interval or the image count that follows the value.

        Args:
            style: Number format of the interval's bounds.

        Returns:
            Text in parentheses, or "" if the cell has neither.
        """
        if self.interval:
            low, high = (format_value(bound, style) for bound in self.interval)
            return f"({low} to {high})" if style == "difference" else f"({low}–{high})"
        return "" if self.image_count is None else f"(n = {self.image_count:,})"


@dataclass(frozen=True)
class ColumnGroup:
    """A header that spans adjacent columns.

    Attributes:
        title: First header line; "" for ungrouped columns.
        subtitle: Second header line.
        footnotes: Texts of the footnotes that apply to all the columns.
    """

    title: str = ""
    subtitle: str = ""
    footnotes: Footnotes = ()


@dataclass(frozen=True)
class Column:
    """The definition of a table column.

    Attributes:
        key: Column name in CSV files, and key into each row's cells.
        title: Header text.
        style: Number format of the cells.
        group: Header above `title`.
        footnotes: Texts of the footnotes on the header.
        is_ranked: Whether `Table.highlight_best` applies to this column.
        csv_only: Whether to omit the column from Markdown, LaTeX and HTML.
    """

    key: str
    title: str
    style: Style = "percent"
    group: ColumnGroup = ColumnGroup()
    footnotes: Footnotes = ()
    is_ranked: bool = False
    csv_only: bool = False


@dataclass(frozen=True)
class TableRow:
    """One table row.

    Attributes:
        key: Row identifier in CSV files.
        title: Text of the first column.
        cells: Cells by column key. A missing key is an empty cell.
        section: Subheading shared by consecutive rows.
        footnotes: Texts of the footnotes on `title`.
        is_ranked: Whether the row's values can be highlighted as the best.
    """

    key: str
    title: str
    cells: dict[str, Cell]
    section: str = ""
    footnotes: Footnotes = ()
    is_ranked: bool = True

    def get_cell(self, column: Column) -> Cell:
        """Return this row's cell in `column`, or an empty cell."""
        return self.cells.get(column.key, Cell())


@dataclass(frozen=True)
class Table:
    """A table with its title and caption.

    Attributes:
        key: Identifier in `details.csv` and in the LaTeX label.
        title: Heading above the table.
        caption: Paragraph between the heading and the table.
        columns: All columns but the first.
        rows: Rows in display order.
        row_header: Header of the first column, which holds the row titles.
        warning: Emphasized text before the caption.
    """

    key: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[TableRow]
    row_header: str = "Method"
    warning: str = ""

    @property
    def visible_columns(self) -> list[Column]:
        """The columns that are not CSV-only."""
        return [column for column in self.columns if not column.csv_only]

    @property
    def column_groups(self) -> list[tuple[ColumnGroup, int]]:
        """Each group with its column count; empty if no column is grouped."""
        groups = [column.group for column in self.visible_columns]
        spans = [(group, len(list(members))) for group, members in groupby(groups)]
        return spans if any(group.title for group in groups) else []

    @property
    def sections(self) -> list[tuple[str, list[TableRow]]]:
        """Each subheading with its rows."""
        return [(title, list(rows)) for title, rows in groupby(self.rows, lambda row: row.section)]

    @cached_property
    def footnote_letters(self) -> dict[str, str]:
        """The letter of each footnote text, assigned in reading order."""
        columns = self.visible_columns
        texts = [text for column in columns for text in column.group.footnotes + column.footnotes]
        for row in self.rows:
            texts += sum((row.get_cell(column).footnotes for column in columns), row.footnotes)
        letters = ("".join(s) for size in count(1) for s in product(ascii_lowercase, repeat=size))
        return dict(zip(dict.fromkeys(texts), letters, strict=False))

    def format_references(self, footnotes: Footnotes) -> str:
        """Return the comma-separated letters of `footnotes`."""
        return ",".join(self.footnote_letters[text] for text in footnotes)

    def highlight_best(self) -> Table:
        """Return a copy in which the highest value of each ranked column has `is_best` set.

        Values that are equal at the two displayed decimals are all highlighted.
        """
        rows = [replace(row, cells=dict(row.cells)) for row in self.rows]
        for column in (column for column in self.columns if column.is_ranked):
            candidates = [
                (round(value, 2), row)
                for row in rows
                if row.is_ranked and isinstance(value := row.get_cell(column).value, int | float)
            ]
            for value, row in candidates:
                if value == max(other for other, _ in candidates):
                    row.cells[column.key] = replace(row.get_cell(column), is_best=True)
        return replace(self, rows=rows)


@dataclass(frozen=True)
class Section:
    """A heading with its content.

    Attributes:
        title: Heading text.
        blocks: Paragraphs, tables and subsections in display order.
        warning: Emphasized text before the blocks.
    """

    title: str
    blocks: Sequence[Block]
    warning: str = ""

    def iter_tables(self) -> Iterator[Table]:
        """Yield the tables of this section and of its subsections."""
        for block in self.blocks:
            if isinstance(block, Section):
                yield from block.iter_tables()
            elif isinstance(block, Table):
                yield block


@dataclass(frozen=True)
class Markup:
    """The inline syntax of a text format, which Markdown and LaTeX tables are rendered with.

    Attributes:
        escape: Converts plain text to the format.
        bold: `%` template for the best value.
        annotation: `%` template for an interval or an image count.
        superscript: `%` template for footnote letters.
    """

    escape: Callable[[str], str]
    bold: str
    annotation: str
    superscript: str

    def format_label(self, table: Table, text: str, footnotes: Footnotes) -> str:
        """Return `text`, escaped and followed by the letters of `footnotes` in `table`."""
        letters = table.format_references(footnotes)
        return self.escape(text) + (letters and self.superscript % letters)

    def format_row(self, table: Table, row: TableRow) -> list[str]:
        """Return the markup of the title of `row` and of each of its visible cells in `table`."""
        fields = [self.format_label(table, row.title, row.footnotes)]
        for column in table.visible_columns:
            cell = row.get_cell(column)
            text = self.escape(format_value(cell.value, column.style))
            text = self.bold % text if cell.is_best else text
            if annotation := cell.format_annotation(column.style):
                text += self.annotation % self.escape(annotation)
            fields.append(text + self.format_label(table, "", cell.footnotes))
        return fields

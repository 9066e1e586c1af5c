"""Rendering as GitHub Flavored Markdown."""

import html
import re
from pathlib import Path

from dermcil.report.document import Block, Column, Markup, Section, Table

# An underscore between letters starts no emphasis, so names such as dx_type stay unescaped.
_SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")


def escape_text(text: str) -> str:
    """Return Markdown that displays `text` literally, on one line."""
    return _SPECIAL_CHARACTER.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


_MARKUP = Markup(escape_text, bold="**%s**", annotation=" %s", superscript="<sup>%s</sup>")


def render(*blocks: Block, level: int = 1) -> str:
    """Render parts of a report as Markdown.

    Args:
        *blocks: Sections, tables and plain-text paragraphs.
        level: Level of the outermost headings; 1 is `#`.

    Returns:
        Markdown that ends with a newline.
    """
    return "\n\n".join(text for block in blocks for text in _render_block(block, level)) + "\n"


def include(path: Path, level: int) -> str:
    """Read a Markdown file of the report for inclusion in another document.

    Args:
        path: A file that `render` produced at level 1.
        level: New level of the outermost headings.

    Returns:
        The file's text with all headings shifted.
    """
    return re.sub(r"(?m)^#(?=#* )", "#" * level, path.read_text(encoding="utf-8"))


def _render_block(block: Block, level: int) -> list[str]:
    if isinstance(block, str):
        return [escape_text(block)]
    paragraphs = [f"{'#' * level} {escape_text(block.title)}"]
    if block.warning:
        paragraphs.append(f"> **{escape_text(block.warning)}**")
    if isinstance(block, Section):
        return paragraphs + [p for child in block.blocks for p in _render_block(child, level + 1)]
    paragraphs += [escape_text(block.caption), _render_table(block)]
    footnotes = [f"<sup>{k}</sup> {escape_text(t)}" for t, k in block.footnote_letters.items()]
    return [*paragraphs, "<br>\n".join(footnotes)] if footnotes else paragraphs


def _render_table(table: Table) -> str:
    columns = table.visible_columns
    lines = [
        [escape_text(table.row_header), *(_render_header(table, column) for column in columns)],
        [":--", *(":--" if column.style == "text" else "--:" for column in columns)],
    ]
    for section, rows in table.sections:
        if section:
            lines.append([f"*{escape_text(section)}*", *[""] * len(columns)])
        lines += [_MARKUP.format_row(table, row) for row in rows]
    return "\n".join(f"| {' | '.join(fields)} |" for fields in lines)


def _render_header(table: Table, column: Column) -> str:
    group = column.group
    texts = group.title, group.subtitle, column.title
    labels = zip(texts, ((), group.footnotes, column.footnotes), strict=True)
    return "<br>".join(filter(None, (_MARKUP.format_label(table, *label) for label in labels)))

"""Rendering of tables as LaTeX floats."""

import unicodedata

from dermcil.report.document import Markup, Table

_PREAMBLE = r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit."
_FLOAT_TEMPLATE = r"""\begin{table}[htbp]
\centering\small
%(counter)s\caption{%(caption)s}
\label{tab:%(key)s}
\smallskip
\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{l%(alignments)s}
\toprule
%(rows)s
\bottomrule
\end{tabular}}
\par\smallskip\raggedright\footnotesize
%(footnotes)s\end{table}
"""
_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # At the start of a row, these would be parsed as arguments of the preceding \\ or \midrule.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "ℓ": r"$\ell$",
    "·": r"$\cdot$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}


def escape_text(text: str) -> str:
    """Convert plain text to ASCII that every LaTeX engine compiles.

    Args:
        text: Any Unicode text.

    Returns:
        One line. A character without a LaTeX command appears as its code point.
    """
    return "".join(map(_escape_character, " ".join(text.split())))


_MARKUP = Markup(escape_text, r"\textbf{%s}", r" {\scriptsize %s}", r"\textsuperscript{%s}")


def render_tables(*tables: Table) -> str:
    """Render tables as floats that share one table number.

    Args:
        *tables: A main table, then its continuations, which must not renumber later tables.

    Returns:
        The content of a `.tex` file.
    """
    return f"{_PREAMBLE}\n" + "".join(_render_float(t, t is not tables[0]) for t in tables)


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS or " " <= character <= "~":
        return _REPLACEMENTS.get(character, character)
    decomposed = unicodedata.normalize("NFD", character)
    if decomposed[0].isascii() and (accent := _ACCENTS.get(decomposed[1:])):
        return f"\\{accent}{{{decomposed[0]}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _render_float(table: Table, is_continuation: bool) -> str:
    title = table.title.split(". ", 1)[-1]  # LaTeX adds the "Table N." prefix.
    caption = escape_text(f"{'(Continued.) ' * is_continuation}{title}. {table.caption}")
    warning = table.warning and _MARKUP.bold % escape_text(table.warning) + " "
    footnotes = table.footnote_letters.items()
    return _FLOAT_TEMPLATE % {
        "counter": "\\addtocounter{table}{-1}\n" * is_continuation,
        "caption": warning + caption,
        "key": table.key,
        "alignments": "".join("l" if c.style == "text" else "r" for c in table.visible_columns),
        "rows": "\n".join(_render_header(table) + _render_body(table)),
        "footnotes": "".join(
            f"{_MARKUP.superscript % k}{escape_text(t)}\\par\n" for t, k in footnotes
        ),
    }


def _render_header(table: Table) -> list[str]:
    titles, subtitles, rules, start = [""], [""], "", 2
    for group, width in table.column_groups:
        template = rf"\multicolumn{{{width}}}{{c}}{{%s}}"
        titles.append(template % escape_text(group.title))
        subtitles.append(template % _MARKUP.format_label(table, group.subtitle, group.footnotes))
        rules += rf"\cmidrule(lr){{{start}-{start + width - 1}}}" if group.title else ""
        start += width
    names = [_MARKUP.format_label(table, c.title, c.footnotes) for c in table.visible_columns]
    lines = [_join_fields(titles), _join_fields(subtitles), rules] if table.column_groups else []
    return [*lines, _join_fields([escape_text(table.row_header), *names])]


def _render_body(table: Table) -> list[str]:
    lines, width = [], len(table.visible_columns) + 1
    for section, rows in table.sections:
        lines.append(r"\midrule")
        if section:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape_text(section)}}}}} \\")
        lines += [_join_fields(_MARKUP.format_row(table, row)) for row in rows]
    return lines


def _join_fields(fields: list[str]) -> str:
    return " & ".join(fields) + r" \\"

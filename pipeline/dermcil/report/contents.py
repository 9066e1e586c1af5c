"""The format-independent content of the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from dermcil.report.details import build_details
from dermcil.report.document import Section, Table
from dermcil.report.overview import build_methodology, build_summary
from dermcil.report.replication import build_replication
from dermcil.report.results import PairResults
from dermcil.report.tables import build_tables


@dataclass(frozen=True)
class Report:
    """All tables and text of the report.

    Attributes:
        pairs: The results that the report was built from.
        summary: Headline metrics.
        tables: "table1", "table2" and "table3", each followed by its continuation tables.
        details: Further metrics, with one subsection per pair.
        replication: Comparison of the paper's values with both protocols.
        method: Description of the evaluation and of the data.
    """

    pairs: Sequence[PairResults]
    summary: Section
    tables: dict[str, list[Table]]
    details: Section
    replication: Section
    method: Section


def build_report(pairs: Sequence[PairResults]) -> Report:
    """Build the report.

    Args:
        pairs: Results of one or more pairs, in display order.

    Returns:
        The content that the renderers take.
    """
    sections = build_details(pairs), build_replication(pairs), build_methodology(pairs)
    return Report(pairs, build_summary(pairs), build_tables(pairs), *sections)

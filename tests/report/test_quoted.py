"""The quoted values, checked against the text of the paper."""

import re

import pytest

from dermcil.evaluation.methods import METHODS, PAPER_METHODS
from dermcil.report.quoted import END_TO_END_METRICS, FROZEN_BACKBONE_METRICS


@pytest.fixture(scope="module")
def paper_tables(real_data):
    """Each of the paper's tables, as its rows' titles and values."""
    text = (real_data / "papers/class-incremental.txt").read_text()
    return [
        [
            (title, [None if cell == "-" else float(cell) for cell in cells])
            for title, *cells in (line.split("\t") for line in re.findall(r"(?m)^.*\t\d.*$", table))
        ]
        for table in re.split(r"(?m)^Table \d:", text)[1:]
    ]


def test_end_to_end_metrics_match_the_paper(paper_tables):
    actual = {
        METHODS[key].title.lower(): list(sum(pairs, ()))
        for key, pairs in END_TO_END_METRICS.items()
    }
    assert actual == {title.lower(): values for title, values in paper_tables[0][:12]}


def test_frozen_backbone_metrics_match_the_paper(paper_tables):
    table1, table2, table3 = paper_tables
    assert list(FROZEN_BACKBONE_METRICS) == list(PAPER_METHODS)
    derm, panderm, clip = (
        [list(row[n]) for row in FROZEN_BACKBONE_METRICS.values()] for n in range(3)
    )
    assert derm == [table1[12][1][::2], *(values[::2] for _, values in table2)]
    assert panderm == [table1[13][1][::2], *(values[1::2] for _, values in table2)]
    assert clip == [values for _, values in table3]
    for row, (title, _) in zip(PAPER_METHODS.values(), table3, strict=True):
        assert title.lower().endswith(row.title.lower())

import json

import pytest

from caches import write_lesion_cache
from dermcil.evaluation.evaluation import evaluate
from dermcil.learners.paper.nmc import NearestMean

ROWS = {"nmc": {"baac": 60.0, "forgetting": 10.0}, "joint": {"baac": 70.0, "forgetting": None}}


@pytest.fixture
def compare_metrics(cli, tmp_path):
    def run_compare(before, after, code):
        for name, rows in (("before", before), ("after", after)):
            (tmp_path / name).write_text(json.dumps({"pair": rows}))
        return cli("compare", tmp_path / "before", tmp_path / "after", code=code)

    return run_compare


def test_a_small_difference_passes(compare_metrics):
    assert "within 1.00" in compare_metrics(
        ROWS, ROWS | {"nmc": {"baac": 61, "forgetting": 9.5}}, 0
    )


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (ROWS | {"nmc": {"baac": 62, "forgetting": 10}}, "pair nmc baac: 60.00 -> 62.00"),
        (ROWS | {"nmc": {"baac": 60, "forgetting": None}}, "forgetting: 10.00 -> none"),
        ({"nmc": ROWS["nmc"]}, "joint baac: 70.00 -> none"),
        (ROWS | {"new": {"baac": 1}}, "new baac: none -> 1.00"),
    ],
)
def test_a_metric_that_moves_appears_or_vanishes_fails(compare_metrics, after, expected):
    assert expected in compare_metrics(ROWS, after, 1)


def test_the_metric_within_domains_is_compared_only_if_the_baseline_has_it(compare_metrics):
    with_metric = ROWS | {"nmc": ROWS["nmc"] | {"baac_within_domain": 50.0}}
    assert "All 3 metrics" in compare_metrics(ROWS, with_metric, 0)
    assert "baac_within_domain: 50.00 -> none" in compare_metrics(with_metric, ROWS, 1)


def test_a_broken_learner_fails(compare_metrics, tmp_path, monkeypatch):
    cache = write_lesion_cache(tmp_path / "c.h5")
    before = {"nmc": {"baac": evaluate(cache, "nmc").metrics["baac"]}}
    monkeypatch.setattr(NearestMean, "_scores", lambda self, x: x @ self._sums.means.T)
    assert "nmc baac" in compare_metrics(
        before, {"nmc": {"baac": evaluate(cache, "nmc").metrics["baac"]}}, 1
    )

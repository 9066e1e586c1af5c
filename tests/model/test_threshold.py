import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from dermcil import UserError
from dermcil.model.threshold import Threshold, compute_log_odds, select_threshold


@pytest.mark.parametrize(
    ("lesion_count", "sensitivity", "expected"),
    [(19, 0.95, 19 / 20), (38, 0.95, 38 / 39), (100, 0.95, 96 / 101), (9, 0.9, 9 / 10)],
)
def test_simulated_sensitivity_has_the_stated_mean_and_interval(
    lesion_count, sensitivity, expected
):
    """Each lesion has three almost equal images, which must count as one."""
    rng, groups = np.random.default_rng(0), np.arange(lesion_count).repeat(3)
    scores = rng.normal(size=(2000, lesion_count))[:, groups] + rng.normal(0, 0.01, len(groups))
    actual = norm.sf([select_threshold(row, sensitivity, groups) for row in scores])
    assert actual.mean() == pytest.approx(expected, abs=0.005)
    low, high = Threshold(("mel",), sensitivity, 0, lesion_count).compute_sensitivity_interval()
    assert np.mean((low < actual) & (actual < high)) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("sensitivity", "message"),
    [(0.95, "at least 19 .* got 18"), (95, "< 1"), (1, "< 1"), (0, "> 0"), (np.nan, "got nan")],
)
def test_an_unattainable_sensitivity_is_rejected(sensitivity, message):
    with pytest.raises(UserError, match=message):
        select_threshold(range(18), sensitivity)


def test_log_odds_match_probabilities_and_do_not_saturate():
    scores, is_target = np.random.default_rng(0).normal(size=(9, 3)), np.array([True, False, True])
    expected = softmax(scores, axis=1)[:, is_target].sum(axis=1)
    np.testing.assert_allclose(
        np.exp(compute_log_odds(scores, is_target)), expected / (1 - expected)
    )
    assert np.isfinite(compute_log_odds(1e4 * scores, is_target)).all()

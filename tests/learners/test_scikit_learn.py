"""Learners as scikit-learn estimators."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

from blobs import TASKS, generate_blobs
from dermcil.core.errors import UserError
from dermcil.learners.registry import LEARNERS, create_learner

SAMPLES = generate_blobs(spread=1.5)
# Pairs of samples of one class
GROUPS = np.argsort(np.argsort(SAMPLES.y, kind="stable")) // 2


@pytest.mark.parametrize("name", ["default", "nmc", "slda"])
def test_check_estimator_passes_without_exceptions(name):
    results = check_estimator(create_learner(name), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_groups_reach_fit_in_cross_val_predict():
    x, y, folds = SAMPLES.x, SAMPLES.y, GroupKFold(3)
    learner = create_learner("default")
    with sklearn.config_context(enable_metadata_routing=True):
        actual = cross_val_predict(
            learner, x, y, cv=folds, params={"groups": GROUPS}, method="predict_proba"
        )
    for train, test in folds.split(x, y, GROUPS):
        grouped = learner.fit(x[train], y[train], GROUPS[train]).predict_proba(x[test])
        np.testing.assert_allclose(actual[test], grouped)
        assert not np.allclose(grouped, learner.fit(x[train], y[train]).predict_proba(x[test]))


def test_groups_reach_fit_without_routing_as_a_fit_parameter():
    arguments = (create_learner("default"), SAMPLES.x, SAMPLES.y)
    options = {"cv": GroupKFold(3), "params": {"groups": GROUPS}, "method": "predict_proba"}
    with sklearn.config_context(enable_metadata_routing=True):
        expected = cross_val_predict(*arguments, **options)
    np.testing.assert_allclose(cross_val_predict(*arguments, groups=GROUPS, **options), expected)


def test_grid_search_over_a_pipeline_routes_groups():
    pipeline = make_pipeline(StandardScaler(), create_learner("default"))
    setting = f"{pipeline.steps[-1][0]}__shrinkage"
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            pipeline, {setting: np.array([0.01, 100])}, cv=GroupKFold(3), error_score="raise"
        )
        search.fit(SAMPLES.x, SAMPLES.y, groups=GROUPS)
    scaled = StandardScaler().fit_transform(SAMPLES.x)
    expected = create_learner("default", shrinkage=search.best_params_[setting])
    expected.fit(scaled, SAMPLES.y, GROUPS)
    np.testing.assert_allclose(search.predict_proba(SAMPLES.x), expected.predict_proba(scaled))


def test_cross_val_predict_accepts_layers():
    samples = generate_blobs(shape=(3, 8))
    predictions = cross_val_predict(create_learner("default"), samples.x, samples.y, cv=3)
    assert np.mean(predictions == samples.y) > 0.95


def test_binary_decision_function_is_the_log_odds():
    learner = SAMPLES.train_learner(create_learner("slda"), TASKS[:1])
    probabilities = learner.predict_proba(SAMPLES.x)
    assert learner.compute_scores(SAMPLES.x).shape == (len(SAMPLES.x), 2)
    expected = np.log(probabilities[:, 1] / probabilities[:, 0])
    np.testing.assert_allclose(learner.decision_function(SAMPLES.x), expected)


def test_tag_identifies_learners_that_reject_known_classes():
    assert sum(get_tags(create_learner(name)).rejects_known_classes for name in LEARNERS) == 12
    assert not get_tags(create_learner("slda")).rejects_known_classes
    assert get_tags(create_learner("slda", balanced=True)).rejects_known_classes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": ["a"]}, "lacks b"),
        ({"groups": [1]}, "groups of shape"),
        ({"y": ["a"]}, "inconsistent numbers of samples"),
        ({"y": [0.5, 1.5]}, "continuous"),
        ({"X": np.ones((2, 1, 1, 1))}, "N × layers × d"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        create_learner("nmc").partial_fit(**{"X": np.eye(2), "y": ["a", "b"]} | arguments)

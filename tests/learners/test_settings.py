"""Validation of settings, and changes to them after training."""

import numpy as np
import pytest

from blobs import TASKS, generate_blobs
from dermcil.core.errors import UserError
from dermcil.learners.registry import create_learner


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("default", "prior", 3),
        ("nmc", "normalize", "no"),
        ("pca", "variance", 1.5),
        ("random_projection", "width", -4),
        ("hyperbolic", "seed", -1),
        ("mlp", "hidden", [8, 0]),
        ("slda", "shrinkage", 0),
        ("fecam", "shrinkage", "auto"),
        ("ranpac", "shrinkage", -1),
        ("ranpac", "width", 1_000_000),
        ("air", "width", 0),
        ("logistic", "penalty", float("nan")),
        ("joint", "steps", 2.5),
        ("single", "learning_rate", float("inf")),
        ("ewc", "strength", -1),
        ("icarl", "memory", 0),
        ("rm", "noise", None),
        ("dgm", "units", 0),
        ("bir", "gating", 1),
        ("continual_zoo", "member_width", 0),
    ],
)
def test_invalid_setting_is_rejected(name, setting, value):
    learner = create_learner(name, **{setting: value})
    with pytest.raises(UserError, match=f"{setting} must be .*, got") as raised:
        generate_blobs().train_learner(learner)
    assert type(raised.value) is UserError  # an UnsupportedScenarioError would only skip a row
    assert not learner.n_classes


def test_numpy_scalars_are_valid_settings():
    learner = create_learner("ranpac", width=np.int64(20), normalize=np.True_)
    assert generate_blobs().compute_recall(generate_blobs().train_learner(learner)) > 0.9


def test_invalid_value_is_rejected_after_training():
    learner = generate_blobs().train_learner(create_learner("slda")).set_params(shrinkage=-1)
    with pytest.raises(UserError, match="shrinkage must be greater than 0, got -1"):
        learner.predict(generate_blobs().x)


def test_assigning_an_attribute_equals_set_params():
    samples = generate_blobs(spread=2)
    learner = samples.train_learner(create_learner("default"))
    before = learner.compute_distance_ratios(samples.x)
    learner.shrinkage = 50
    expected = samples.train_learner(create_learner("default", shrinkage=50))
    assert not np.allclose(before, expected.compute_distance_ratios(samples.x))
    np.testing.assert_array_equal(
        learner.compute_distance_ratios(samples.x), expected.compute_distance_ratios(samples.x)
    )


def test_fixed_setting_cannot_change_between_tasks():
    learner = generate_blobs().train_learner(create_learner("nmc"), TASKS[:1])
    with pytest.raises(UserError, match=r"normalize is True, but .* trained with False"):
        generate_blobs().train_learner(learner.set_params(normalize=True), TASKS[1:])
    assert learner.n_classes == 2


def test_per_task_setting_applies_to_the_next_task():
    learner = generate_blobs().train_learner(create_learner("mlp", hidden=[4], epochs=1), TASKS[:1])
    generate_blobs().train_learner(learner.set_params(hidden=[6]), TASKS[1:2]).predict(
        generate_blobs().x
    )
    assert [head[0].out_features for head in learner._heads] == [4, 6]


def test_ranpac_cannot_tune_after_training():
    learner = generate_blobs().train_learner(create_learner("ranpac", width=20, shrinkage=1))
    with pytest.raises(UserError, match="shrinkage is None"):
        learner.set_params(shrinkage=None).predict(generate_blobs().x)

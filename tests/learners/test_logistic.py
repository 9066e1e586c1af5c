"""Logistic regression, and what it shares with JOINT."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from blobs import CLASSES, generate_blobs
from dermcil.learners.baselines.logistic import Logistic
from dermcil.learners.baselines.scaling import Scaler

SIZES = [150, 40, 30, 12, 25, 10, 20]


@pytest.mark.parametrize("width", [15, 270, 500])
@pytest.mark.parametrize("penalty", [0.01, 1.0])
def test_probabilities_match_scikit_learn(width, penalty):
    train, test = (generate_blobs(SIZES, (width,), np.sqrt(width) / 2, seed) for seed in (0, 1))
    scale = Scaler(train.x)
    oracle = LogisticRegression(
        alpha=penalty * len(train.x), class_weight="balanced", tol=1e-8, max_iter=2000
    ).fit(scale(train.x).astype(float), train.y)
    actual = train.train_learner(Logistic(penalty=penalty)).predict_proba(test.x)
    np.testing.assert_allclose(actual, oracle.predict_proba(scale(test.x)), atol=5e-3)


def get_tuned_penalty(x, y, groups=None):
    learner = Logistic().partial_fit(x, y, groups)
    learner.predict(x[:1])
    return learner._solution_cache["solution"].penalty


def test_noise_is_penalised_and_signal_is_not():
    signal, noise = generate_blobs(20, (30,), spread=0.5), generate_blobs(20, (30,), spread=100)
    assert get_tuned_penalty(signal.x, signal.y) < 0.01
    assert get_tuned_penalty(noise.x, noise.y) > 0.1


def test_validation_keeps_a_lesions_images_together():
    """Copies of a noisy row on both sides of a split would reward overfitting."""
    noise = generate_blobs(10, (100,), spread=1000)
    x, y, lesions = noise.x.repeat(4, axis=0), noise.y.repeat(4), np.arange(70).repeat(4)
    assert get_tuned_penalty(x, y, lesions) > 1 > 0.1 > get_tuned_penalty(x, y)


def test_training_runs_once_at_the_first_prediction(monkeypatch):
    fits, fit = [], Logistic._fit_scorer
    monkeypatch.setattr(
        Logistic, "_fit_scorer", lambda *arguments: fits.append(arguments[1:]) or fit(*arguments)
    )
    train = generate_blobs()
    learner = train.train_learner(Logistic(penalty=1.0))
    assert not fits
    assert train.compute_recall(learner) == 1
    [(x, codes, groups)] = fits
    assert len(x) == len(set(groups)) == len(train.x)
    assert len(set(codes)) == len(CLASSES)

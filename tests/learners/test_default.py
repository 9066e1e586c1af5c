import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf

from blobs import CLASSES, TASKS
from caches import generate_lesion_samples
from dermcil.core.errors import UserError
from dermcil.evaluation.metrics import compute_balanced_accuracy, compute_calibration_error
from dermcil.learners.discriminant.default import compute_block_slices
from dermcil.learners.discriminant.domain_sums import ClassStatistics
from dermcil.learners.discriminant.scatter import Scatter
from dermcil.learners.discriminant.spectrum import Spectrum
from dermcil.learners.registry import create_learner


def train_default(x, y, groups, parts, **settings):
    learner = create_learner("default", **settings)
    for rows in parts:
        learner.partial_fit(x[rows], y[rows], groups[rows])
    return learner


@pytest.mark.parametrize("seed", range(4))
def test_any_order_partition_or_merge_equals_one_fit(seed):
    random = np.random.default_rng(seed)
    x, y, groups = generate_lesion_samples(random.integers(6, 40, 7), (4, 30), spread=3, seed=seed)
    expected = train_default(x, y, groups, [slice(None)]).predict_proba(x)
    half = np.isin(groups, random.permutation(np.unique(groups))[::2])
    for learner in (
        train_default(x, y, groups, [np.isin(y, task) for task in TASKS]),
        train_default(x, y, groups, [y == name for name in random.permutation(CLASSES)]),
        train_default(x, y, groups, [half, ~half]),
        train_default(x, y, groups, [half & (y != "nv")]).merge_learner(
            train_default(x, y, groups, [~half | (y == "nv")])
        ),
    ):
        assert np.allclose(learner.predict_proba(x), expected, atol=1e-3)


def test_probabilities_are_nearly_invariant_to_feature_scales():
    x, y, groups = generate_lesion_samples(20, (1, 20), spread=2)
    scaled = 1e3 * x * np.geomspace(0.5, 2, 20, dtype=np.float32) + 50
    first, second = (
        train_default(v, y, groups, [slice(None)]).predict_proba(v) for v in (x, scaled)
    )
    assert np.allclose(first, second, atol=0.03)


def test_repeating_eight_blocks_changes_no_probability():
    rng, y = np.random.default_rng(0), np.arange(120) % 3
    x = rng.normal(size=(120, 16, 10)) + 0.3 * rng.normal(size=(3, 16, 10))[y]  # 8 pairs of layers
    once, twice = (
        create_learner("default").fit(layers[:90], y[:90]).predict_proba(layers[90:])
        for layers in (x, np.tile(x, (1, 2, 1)))
    )
    np.testing.assert_allclose(twice, once, atol=1e-4)


def test_estimated_noise_of_a_mean_matches_leave_one_out():
    random, sizes, width = np.random.default_rng(0), [12, 30, 100], 40
    codes = np.arange(3).repeat(sizes)
    x = random.normal(size=(len(codes), width))
    means = np.array([x[codes == code].mean(axis=0) for code in range(3)])
    scatters = [Scatter(x[codes == code] - means[code]) for code in range(3)]
    lesions = ClassStatistics(np.array(sizes), means, scatters)
    spectrum = Spectrum(lesions, Scatter(np.zeros((0, width))), 0)
    basis = spectrum.basis.astype(float)
    for code, size in enumerate(sizes):
        rows, squares = x[codes == code] @ basis, []
        for left in range(size):
            rest = np.delete(rows, left, axis=0)
            change = np.cov(rest.T) * (size - 2) - np.cov(rows.T) * (size - 1)
            covariance = (
                np.diag(spectrum.eigenvalues + 0.3) + spectrum.class_weights[code] * change / size
            )
            offset = rows[left] - rest.mean(axis=0)
            squares.append(offset @ np.linalg.solve(covariance, offset) * (size - 1) / size)
        assert spectrum.estimate_leave_one_out(0.3).excess[code] == pytest.approx(
            np.mean(squares) / size, 0.05
        )


@pytest.fixture(scope="module")
def imbalanced_samples():
    """Few lesions of most classes, in many dimensions, and a large test set."""
    shape, sizes = (1, 200), [400, 100, 12, 30, 15, 60, 20]
    x, y, groups = generate_lesion_samples(sizes, shape, spread=3.2)
    test, true_labels, _ = generate_lesion_samples(200, shape, spread=3.2, seed=1)
    return x, y, groups, test, np.unique(true_labels, return_inverse=True)[1]


def test_the_correction_helps_rare_classes_beyond_a_shrunk_discriminant(imbalanced_samples):
    x, y, groups, test, true_labels = imbalanced_samples
    means = np.array([x[y == name, 0].mean(axis=0) for name in np.unique(y)])
    covariance, _ = ledoit_wolf(x[:, 0] - means[np.unique(y, return_inverse=True)[1]])
    weights = np.linalg.solve(covariance, means.T)
    reference = (test[:, 0] @ weights - np.diag(means @ weights) / 2).argmax(axis=1)
    corrected, uncorrected = (
        train_default(x, y, groups, [slice(None)], corrected=on).predict_proba(test).argmax(axis=1)
        for on in (True, False)
    )
    for baseline in (reference, uncorrected):
        assert (
            compute_balanced_accuracy(corrected, true_labels)
            > compute_balanced_accuracy(baseline, true_labels) + 2
        )


def test_probabilities_are_calibrated_and_follow_a_prior(imbalanced_samples):
    x, y, groups, test, true_labels = imbalanced_samples
    learner = train_default(x, y, groups, [slice(None)])
    equal = learner.predict_proba(test)
    assert (
        compute_calibration_error(
            equal.max(axis=1), equal.argmax(axis=1) == true_labels, true_labels
        )
        < 0.1
    )
    prior = dict.fromkeys(CLASSES, 1) | {"nv": 9}
    expected = equal * [prior[name] for name in learner.classes_]
    expected /= expected.sum(axis=1, keepdims=True)
    assert np.allclose(learner.set_params(prior=prior).predict_proba(test), expected)
    with pytest.raises(UserError, match=r"prior\[.akiec.\] must be"):
        learner.set_params(prior={"nv": 1}).predict(test)


def test_view_scatter_is_dropped_below_least_repeated():
    x, y, _ = generate_lesion_samples()
    groups = np.maximum(np.arange(len(y)), 0)
    groups[np.flatnonzero(y == "nv")[:2]] = -1
    for minimum, expected in ((0, True), (2, False)):
        learner = train_default(x, y, groups, [slice(None)], least_repeated=minimum)
        assert any(".packed.3." in key for key in learner.export_state()) == expected


@pytest.mark.parametrize(
    ("layers", "width", "widths"),
    [(8, 1024, [1024] * 8), (8, 384, [768] * 4), (1, 6144, [2048] * 3), (3, 7, [7] * 3)],
)
def test_blocks(layers, width, widths):
    assert [block.stop - block.start for block in compute_block_slices(layers, width)] == widths

"""The compact scatters of `default`, and the solvers that use them."""

import numpy as np
import pytest
from scipy.stats import ortho_group
from threadpoolctl import threadpool_info, threadpool_limits

from caches import generate_lesion_samples
from dermcil.learners.discriminant import eigensolver
from dermcil.learners.discriminant.domain_sums import ClassStatistics
from dermcil.learners.discriminant.scatter import Scatter, add_scatters, pack_scatter
from dermcil.learners.discriminant.spectrum import Spectrum
from dermcil.learners.registry import create_learner


def count_exported_bytes(learner):
    return sum(array.nbytes for array in learner.export_state().values())


@pytest.mark.parametrize("row_count", [1, 9, 39, 40, 100])
def test_packed_scatter_is_accurate_and_depends_only_on_the_matrix(row_count):
    rows = np.random.default_rng(0).normal(size=(row_count, 40)) * np.geomspace(1e-3, 1e3, 40)
    rotated = -ortho_group.rvs(row_count, random_state=0) @ rows
    first, second = (
        pack_scatter(add_scatters([Scatter(factor)], 40), row_count) for factor in (rows, rotated)
    )
    assert first.values.nbytes <= 2 * 40 * min(row_count + 1, 41)
    deviation = np.linalg.norm(rows, axis=0)
    error = (first.unpack().compute_matrix() - rows.T @ rows) / np.outer(deviation, deviation)
    assert np.abs(error).max() < 5e-5
    scale = deviation if first.unpack().is_factor else np.outer(deviation, deviation)
    assert np.abs((first.unpack().values - second.unpack().values) / scale).max() < 1e-3


def test_state_takes_two_bytes_for_each_feature_of_each_image():
    x, y, groups = generate_lesion_samples(60, (1, 300))
    assert count_exported_bytes(create_learner("default").fit(x, y, groups)) < 2.2 * x.size


def test_solution_in_the_span_of_few_lesions_equals_the_full_one():
    random, counts, width = np.random.default_rng(0), np.array([1, 6, 20]), 80
    means = random.normal(size=(3, width))
    factors = [random.normal(size=(n - 1, width)).astype("f4") for n in (5, *counts)]
    factors[-1][0] = factors[-1][1]  # a null direction of the Gram matrix
    solutions = []
    for views, *scatters in (
        [Scatter(factor) for factor in factors],
        [Scatter(factor.T @ factor, is_factor=False) for factor in factors],
    ):
        spectrum = Spectrum(ClassStatistics(counts, means, scatters), views, 2)
        solutions.append(spectrum.build_discriminant(2, None, True))
    for name in ("weights", "offsets", "precision", "expected_distances"):
        actual, expected = (getattr(solution, name) for solution in solutions)
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("domain_count", [1, 2])
def test_zero_padding_changes_no_result_and_takes_no_storage(domain_count):
    x, y, groups = generate_lesion_samples(20, (3, 30))
    domains = np.unique(groups, return_inverse=True)[1] % domain_count
    padded, results = np.pad(x, ((0, 0), (0, 1), (0, 1506))), []
    for features in (x, padded):
        learner = create_learner("default").fit(features, y, groups, domains)
        rows = groups == groups[0]
        learner.remove_samples(features[rows], y[rows], groups[rows], domains[rows])
        update = create_learner("default").fit(features + (features != 0), y, groups)
        results.append(
            [
                learner.compute_scores(features),
                learner.compute_distance_ratios(features),
                count_exported_bytes(learner),
                learner.detect_domain(update),
                learner.build_predictor().get_linear_terms()[0][:, :3, :30],
            ]
        )
    np.testing.assert_equal(*results)


def test_a_column_that_was_zero_in_earlier_tasks_is_learned():
    x, y, groups = generate_lesion_samples(20, (3, 30))
    is_early = np.unique(groups, return_inverse=True)[1] % 2 == 0
    x[is_early, :, 20:] = x[is_early, 2] = 0
    learner = create_learner("default")
    for rows in (is_early, ~is_early):
        learner.partial_fit(x[rows], y[rows], groups[rows])
    expected = create_learner("default").fit(x, y, groups).predict_proba(x)
    np.testing.assert_allclose(learner.predict_proba(x), expected, atol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_eigensolver_matches_lapack(device, monkeypatch):
    x, y, groups = generate_lesion_samples(20, (1, 1024 if device == "cuda" else 30))
    expected = create_learner("default").fit(x, y, groups).predict_proba(x)
    monkeypatch.setattr(eigensolver, "select_gpu", lambda size: device)
    actual = create_learner("default").fit(x, y, groups).predict_proba(x)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0, 1, 40])
def test_eigenpairs_match_numpy_in_the_precision_of_the_matrix(size, dtype):
    rows = np.random.default_rng(size).standard_normal((50, size)).astype(dtype)
    values, vectors = eigensolver.compute_eigenpairs(matrix := rows.T @ rows)
    assert values.dtype == vectors.dtype == dtype
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-3)
    np.testing.assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-3)


def test_concurrent_blocks_give_the_result_of_one_thread_and_restore_the_limit():
    x, y, groups = generate_lesion_samples(20, (5, 30))
    results = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count, "blas"):
            expected_limits = threadpool_info()
            results.append(create_learner("default").fit(x, y, groups).predict_proba(x))
            assert threadpool_info() == expected_limits
    np.testing.assert_allclose(*results, atol=1e-5)


def test_concurrent_blocks_pack_their_scatters_with_one_blas_thread_each(monkeypatch):
    thread_counts = []

    def record_threads(matrix):
        thread_counts.extend(i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas")
        return np.linalg.eigh(matrix)

    monkeypatch.setattr("dermcil.learners.discriminant.scatter.compute_eigenpairs", record_threads)
    x, y = np.random.default_rng(0).standard_normal((20, 2, 1024)), np.arange(20) % 2
    with threadpool_limits(2, "blas"):
        create_learner("default").partial_fit(x[:10], y[:10]).partial_fit(x[10:], y[10:])
    assert set(thread_counts) == {1}

"""The t-SNE projection of the embeddings."""

import numpy as np
import pytest

from blobs import CLASSES, generate_blobs
from dermcil.report.projection import project_embeddings, sample_balanced_indices


def test_sample_is_as_balanced_as_the_class_sizes_allow():
    labels = np.array(["nv"] * 500 + ["mel"] * 90 + ["df"] * 10 + [""] * 50)
    indices = sample_balanced_indices(labels, 100)
    assert len(set(indices)) == 100
    assert dict(zip(*np.unique(labels[indices], return_counts=True), strict=True)) == {
        "df": 10,
        "mel": 45,
        "nv": 45,
    }


def test_projection_is_deterministic_and_preserves_neighbours():
    data = generate_blobs(12)
    projection = project_embeddings(data.x, data.y)
    assert projection == project_embeddings(data.x, data.y)
    assert sorted(projection) == sorted(CLASSES)
    points = np.concatenate(list(projection.values()))
    distances = np.linalg.norm(points[:, None] - points, axis=-1) + 1e9 * np.eye(len(points))
    assert np.mean(distances.argmin(axis=1) // 12 == np.arange(len(points)) // 12) > 0.95


@pytest.mark.parametrize(
    "vectors", [np.zeros((4, 3)), np.eye(2), np.array([[1.0], [-1], [2], [3]])]
)
def test_degenerate_vectors_give_finite_points(vectors):
    projection = project_embeddings(vectors, np.array(["a", "b"] * (len(vectors) // 2)))
    points = np.concatenate(list(projection.values()))
    assert points.shape == (len(vectors), 2) and np.isfinite(points).all()

"""A two-dimensional t-SNE projection of a cache's embeddings."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from dermcil.core.progress import report_progress

MAX_POINTS = 1200
_PCA_COMPONENTS = 30


def sample_balanced_indices(labels: np.ndarray, max_count: int = MAX_POINTS) -> np.ndarray:
    """Select equally many samples of each class, as far as the class sizes allow.

    Args:
        labels: Class name of each sample; "" for an unlabelled sample, which is never selected.
        max_count: Upper limit on the total number of selected samples.

    Returns:
        Indices into `labels`. The selection is deterministic.
    """
    rng = np.random.RandomState(0)
    class_indices = [np.flatnonzero(labels == name) for name in np.unique(labels) if name]
    selected = [np.empty(0, int)]
    for completed, indices in enumerate(sorted(class_indices, key=len)):
        quota = (max_count - sum(map(len, selected))) // (len(class_indices) - completed)
        selected.append(rng.permutation(indices)[:quota])
    return np.concatenate(selected)


def project_embeddings(embeddings: np.ndarray, labels: np.ndarray) -> dict[str, list[list[float]]]:
    """Project a class-balanced sample of at most `MAX_POINTS` embeddings.

    Args:
        embeddings: Array of shape (samples, dimensions).
        labels: Class name of each sample.

    Returns:
        The `[x, y]` points of each class. They are sorted, so their order identifies no image.
    """
    indices = sample_balanced_indices(labels)
    report_progress("t-SNE", 0, 1)
    points, names = _compute_tsne(embeddings[indices].astype(np.float64)).round(2), labels[indices]
    report_progress("t-SNE", 1, 1)
    return {str(name): sorted(points[names == name].tolist()) for name in np.unique(names)}


def _compute_tsne(vectors: np.ndarray) -> np.ndarray:
    if len(vectors) < 2 or not np.ptp(vectors := normalize(vectors), axis=0).any():
        return np.zeros((len(vectors), 2))
    perplexity = min(25, (len(vectors) - 1) / 3)
    with threadpool_limits(1):  # Threads vary the summation order, and t-SNE amplifies the error.
        reduced = PCA(min(_PCA_COMPONENTS, *vectors.shape), random_state=0).fit_transform(vectors)
        tsne = TSNE(perplexity=perplexity, max_iter=450, angle=0.8, random_state=0)
        return tsne.fit_transform(np.pad(reduced, ((0, 0), (0, 1)))).astype(np.float64)

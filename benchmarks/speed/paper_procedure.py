"""The procedure released with the paper, reimplemented with scikit-learn and geoopt."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler, normalize

from dermcil.learners.paper.poincare import PoincareBall


def predict_labels(
    classifier: str,
    standardize: bool,
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    tasks: list[list[str]],
    epochs: int,
) -> np.ndarray:
    """Fit `classifier` on `train` and predict the class of each `test` vector, without task ids."""
    train, test = normalize(train.astype(np.float64)), normalize(test.astype(np.float64))
    if classifier == "random_projection":
        torch.manual_seed(42)
        weights = torch.randn(1024, train.shape[1]).numpy() / np.sqrt(train.shape[1])
        train, test = np.maximum(train @ weights.T, 0), np.maximum(test @ weights.T, 0)
    steps = {"pca": [PCA(0.95)], "lda": [LinearDiscriminantAnalysis()]}.get(classifier, [])
    for step in [StandardScaler()] * standardize + steps:
        train, test = step.fit_transform(train, labels), step.transform(test)
    if classifier == "mlp":
        heads = [
            MLPClassifier((512, 256), random_state=15, max_iter=epochs).fit(
                train[mask], labels[mask]
            )
            for mask in (np.isin(labels, task) for task in tasks)
        ]
        scores = np.hstack([head.predict_proba(test) for head in heads])
        return np.concatenate([head.classes_ for head in heads])[scores.argmax(1)]
    if classifier == "hyperbolic":
        return _predict_hyperbolic(train, labels, test, epochs)
    return NearestCentroid().fit(train, labels).predict(test)


def _predict_hyperbolic(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, epochs: int
) -> np.ndarray:
    torch.manual_seed(42)
    classes, codes = np.unique(labels, return_inverse=True)
    ball, x, y = PoincareBall(), torch.from_numpy(train), torch.from_numpy(codes)
    prototypes = (1e-3 * torch.randn(len(classes), x.shape[1], dtype=x.dtype)).requires_grad_()
    optimiser = torch.optim.Adam([prototypes], 2e-4)

    def compute_logits(vectors: torch.Tensor) -> torch.Tensor:
        return -ball.dist(ball.expmap0(vectors)[:, None], prototypes[None])

    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(128):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(compute_logits(x[batch]), y[batch]).backward()
            optimiser.step()
    return classes[compute_logits(torch.from_numpy(test)).argmax(1).numpy()]

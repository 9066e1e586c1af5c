"""Seeded Gaussian clusters, one for each class, for the learners' tests."""

from dataclasses import dataclass

import numpy as np

# Not in sorted order, so that the order of arrival and that of `classes_` differ.
TASKS = [["nv", "mel"], ["df", "bcc"], ["vasc", "bkl", "akiec"]]
CLASSES = [name for task in TASKS for name in task]


@dataclass(frozen=True)
class Blobs:
    x: np.ndarray
    y: np.ndarray

    def select_classes(self, classes):
        rows = np.isin(self.y, classes)
        return self.x[rows], self.y[rows]

    def train_learner(self, learner, tasks=TASKS):
        for task in tasks:
            learner.partial_fit(*self.select_classes(task))
        return learner

    def compute_recall(self, learner, classes=CLASSES):
        return np.mean(
            [np.mean(learner.predict(self.select_classes([c])[0]) == c) for c in classes]
        )


def generate_blobs(sizes=24, shape=(12,), spread=0.25, seed=0):
    """The classes' centers follow from the shape alone, so another seed gives test samples."""
    centers = np.random.default_rng(7).normal(size=(len(CLASSES), *shape)) + 0.5
    random = np.random.default_rng(seed)
    codes = random.permutation(np.arange(len(CLASSES)).repeat(sizes))
    x = centers[codes] + spread * random.normal(size=(len(codes), *shape))
    return Blobs(x.astype(np.float32), np.array(CLASSES)[codes])

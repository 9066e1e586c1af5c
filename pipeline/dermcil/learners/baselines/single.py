"""SINGLE: the task-incremental reference for the network learners."""

import numpy as np
from scipy.special import log_softmax

from dermcil.learners.baselines.network import NetworkLearner, NetworkScorer


class Single(NetworkLearner):
    """One independent network per task. The evaluation supplies each test sample's task."""

    weight_decay = 30.0

    requires_task_id = True

    def _start(self, shape: tuple[int, ...]) -> None:
        self._scorers: list[NetworkScorer] = []

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        self._scorers.append(self._train_new_classifier(x, codes - codes.min()))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([log_softmax(scorer(x), axis=1) for scorer in self._scorers])

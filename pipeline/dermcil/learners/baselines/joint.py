"""JOINT: the non-incremental reference for the network learners."""

import numpy as np

from dermcil.learners.baselines.joint_training import JointLearner, Scorer
from dermcil.learners.baselines.network import NetworkLearner


class Joint(JointLearner, NetworkLearner):
    """The shared network, trained on all tasks at once."""

    steps = 1000

    rejects_known_classes = False

    def _fit_scorer(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> Scorer:
        return self._train_new_classifier(x, codes)

"""The base class of the non-incremental references."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from dermcil.learners.core.base import Learner

type Scorer = Callable[[np.ndarray], np.ndarray]
"""Maps N × d features to N × C scores."""


class JointLearner(Learner):
    """Stores every task's samples, and trains on all of them at the next prediction."""

    trains_jointly = True
    stores_examples = True

    @abstractmethod
    def _fit_scorer(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> Scorer:
        """Train on all samples so far."""

    def _start(self, shape: tuple[int, ...]) -> None:
        self._tasks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        group_offset = sum(len(samples) for samples, _, _ in self._tasks)
        self._tasks.append((x.copy(), codes, groups + group_offset))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        arrays = map(np.concatenate, zip(*self._tasks, strict=True))
        return self._get_solution(lambda: self._fit_scorer(*arrays))(x)

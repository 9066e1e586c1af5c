"""The base class of the methods that store exemplars of each class."""

from abc import abstractmethod

import torch
from torch import Tensor

from dermcil.core.validation import Count
from dermcil.learners.baselines.network import NetworkLearner
from dermcil.learners.core.settings import Fixed


class Rehearsal(NetworkLearner):
    """Trains on each task together with stored samples of the earlier classes.

    Attributes:
        memory: Maximum number of exemplars per class.
    """

    memory: Fixed[Count] = 50

    stores_examples = True

    @abstractmethod
    def _train_with_exemplars(self, x: Tensor, y: Tensor) -> None:
        """Train on the task's samples and the exemplars, which `x` and `y` both contain."""

    @abstractmethod
    def _select_exemplars(self, x: Tensor) -> Tensor:
        """Return the indices of `memory` samples. `x` has more than that, all of one class."""

    def _start(self, shape: tuple[int, ...]) -> None:
        super()._start(shape)
        self._exemplars: list[Tensor] = []  # by class code

    def _train_task(self, x: Tensor, y: Tensor) -> None:
        self._network.expand_outputs(self.n_classes)
        codes = torch.cat([self._get_exemplar_codes(), y])
        self._train_with_exemplars(torch.cat([*self._exemplars, x]), codes)
        with torch.no_grad():
            for code in range(self._known_class_count, self.n_classes):
                samples = x[y == code]
                if len(samples) > self.memory:
                    samples = samples[self._select_exemplars(samples)]
                self._exemplars.append(samples)

    def _get_exemplar_codes(self) -> Tensor:
        codes = [code for code, stored in enumerate(self._exemplars) for _ in range(len(stored))]
        return torch.tensor(codes, dtype=torch.int64)

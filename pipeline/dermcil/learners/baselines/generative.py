"""The base class of the methods that replay generated samples instead of stored ones."""

from abc import abstractmethod

import torch
from torch import Tensor

from dermcil.core.validation import Count
from dermcil.learners.baselines.network import NetworkLearner
from dermcil.learners.core.settings import Fixed


class GenerativeReplay(NetworkLearner):
    """Trains on each task together with generated samples of the earlier classes.

    Attributes:
        latent: Width of the generator's input noise.
    """

    latent: Fixed[Count] = 64

    @abstractmethod
    def _generate_samples(self, codes: Tensor) -> Tensor:
        """Return one new sample for each of these codes of earlier classes."""

    @torch.no_grad()
    def _add_replay_samples(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Prepend as many generated samples per earlier class as the task has, from 20 to 1,000."""
        if not self._known_class_count:
            return x, y
        codes = torch.arange(self._known_class_count).repeat_interleave(min(max(len(y), 20), 1000))
        return torch.cat([self._generate_samples(codes), x]), torch.cat([codes, y])


def compute_class_means(values: Tensor, y: Tensor) -> Tensor:
    """Average values by class.

    Args:
        values: N × d values.
        y: Class code of each row.

    Returns:
        One mean for each code in `y`, in ascending order of code.
    """
    return torch.stack([values[y == code].mean(dim=0) for code in y.unique()])

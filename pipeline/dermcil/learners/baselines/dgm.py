"""Dynamic Generative Memory (Ostapenko et al. 2019)."""

from itertools import count

import torch
from torch import Tensor, nn

from dermcil.core.validation import Count
from dermcil.learners.baselines.generative import GenerativeReplay, compute_class_means
from dermcil.learners.core.settings import PerTask

SPARSITY_PENALTY = 0.01  # the loss for using all free units
FINAL_MASK_SLOPE = 20.0  # of the masks' sigmoid at the end of a task
GENERATOR_LEARNING_RATE = 0.02


class TaskGenerator(nn.Module):
    """One task's generator: a mask over frozen reserved units and over trainable new ones.

    Each class has its own mean, gains and additive noise.

    Args:
        reserved: Units of earlier tasks. Each row holds input weights, then output weights.
        units: Number of new units.
        latent: Width of the input noise.
        x: The task's scaled samples.
        y: Their class codes, from 0 within the task.
    """

    def __init__(self, reserved: Tensor, units: int, latent: int, x: Tensor, y: Tensor) -> None:
        super().__init__()
        self.latent = latent
        self.reserved = reserved
        weights = [torch.randn(units, latent) / latent**0.5, 0.02 * torch.randn(units, x.shape[1])]
        self.new_units = nn.Parameter(torch.hstack(weights))
        self.gates = nn.Parameter(torch.full((len(reserved) + units,), 0.1))
        self.means = compute_class_means(x, y)
        self.gains = nn.Parameter(torch.ones(len(self.means), len(self.gates)))
        self.deviations = compute_class_means((x - self.means[y]).square(), y).sqrt()
        self.noise = nn.Parameter(torch.full((len(self.means), 1), 0.5))

    def compute_mask(self, slope: float | None = None) -> Tensor:
        """Return the unit mask: a sigmoid of `slope` during training, or binary for None."""
        return (self.gates > 0).float() if slope is None else (slope * self.gates).sigmoid()

    def forward(self, y: Tensor, slope: float | None = None) -> Tensor:
        """Generate one sample for each class code in `y`, with the mask for `slope`."""
        units = torch.cat([self.reserved, self.new_units])
        active = (torch.randn(len(y), self.latent) @ units[:, : self.latent].T).tanh()
        offsets = (active * self.gains[y] * self.compute_mask(slope)) @ units[:, self.latent :]
        noise = self.noise[y] * self.deviations[y] * torch.randn_like(offsets)
        return self.means[y] + offsets + noise

    def collect_used_units(self) -> Tensor:
        """Return the reserved units, followed by the new ones that this task's mask enables."""
        enabled = self.gates[len(self.reserved) :] > 0
        return torch.cat([self.reserved, self.new_units.detach()[enabled]])


def compute_energy_distance(generated: Tensor, real: Tensor, y: Tensor) -> Tensor:
    """Compare the class-conditional distributions of generated and real samples.

    Args:
        generated: N × d generated samples.
        real: N × d real samples.
        y: Class code of each row of both.

    Returns:
        The energy distance, up to a constant.
    """
    pairs = (y[:, None] == y).float().fill_diagonal_(0)

    def compute_mean_distance(a: Tensor, b: Tensor) -> Tensor:
        squared = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1) - 2 * a @ b.T
        return (pairs * squared.clamp_min(0.01).sqrt()).sum() / pairs.sum().clamp_min(1)

    return 2 * compute_mean_distance(generated, real) - compute_mean_distance(generated, generated)


class DGM(GenerativeReplay):
    """Replay from a masked generator that grows with each task.

    Attributes:
        units: Number of free generator units at the start of each task.
    """

    units: PerTask[Count] = 64
    learning_rate = 1e-2
    weight_decay = 10.0

    def _start(self, shape: tuple[int, ...]) -> None:
        super()._start(shape)
        self._generators: list[TaskGenerator] = []
        self._reserved = torch.zeros(0, self.latent + shape[0])

    def _train_task(self, x: Tensor, y: Tensor) -> None:
        super()._train_task(*self._add_replay_samples(x, y))
        self._train_generator(x, y - self._known_class_count)

    def _train_generator(self, x: Tensor, y: Tensor) -> None:
        generator = TaskGenerator(self._reserved, self.units, self.latent, x, y)
        step_counter, step_count = count(1), self._count_steps(len(y))

        def compute_loss(indices: Tensor) -> Tensor:
            slope = FINAL_MASK_SLOPE * next(step_counter) / step_count
            distance = compute_energy_distance(generator(y[indices], slope), x[indices], y[indices])
            return distance + SPARSITY_PENALTY * generator.compute_mask(slope)[-self.units :].mean()

        rate_factor = GENERATOR_LEARNING_RATE / self.learning_rate
        self._minimize_loss(generator, compute_loss, y, decay=False, rate_factor=rate_factor)
        self._generators.append(generator)
        self._reserved = generator.collect_used_units()

    def _generate_samples(self, codes: Tensor) -> Tensor:
        generated, first_code = torch.empty(len(codes), len(self._scaler.mean)), 0
        for generator in self._generators:
            in_task = (codes >= first_code) & (codes < first_code + len(generator.means))
            generated[in_task] = generator(codes[in_task] - first_code)
            first_code += len(generator.means)
        return generated

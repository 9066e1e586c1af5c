"""Elastic weight consolidation (EWC)."""

import torch
from torch import Tensor
from torch.nn.functional import silu

from dermcil.learners.baselines.network import pad_rows
from dermcil.learners.baselines.regularized import Penalty, RegularizedLearner
from dermcil.learners.core.weighting import compute_balancing_weights


class EWC(RegularizedLearner):
    """Penalizes the change of each weight since earlier tasks by its Fisher information.

    The tasks' quadratic penalties sum to one quadratic, so only its diagonal and center are stored.
    """

    strength = 1000.0
    task_softmax = False
    learning_rate = 1e-3

    def _build_network(self, width: int) -> None:
        super()._build_network(width)
        zeros = {name: torch.zeros_like(value) for name, value in self._network.named_parameters()}
        self._fisher_diagonal, self._center = zeros, dict(zeros)

    def _get_penalty_terms(self, name: str, value: Tensor) -> list[Tensor]:
        """Return a parameter's Fisher diagonal and center, padded for its new classes."""
        return [pad_rows(term[name], len(value)) for term in (self._fisher_diagonal, self._center)]

    def _build_penalty(self, x: Tensor) -> Penalty:
        parameters = self._network.named_parameters()
        terms = [(value, *self._get_penalty_terms(name, value)) for name, value in parameters]
        return lambda indices, logits: torch.stack(
            [(fisher * (value - center).square()).sum() for value, fisher, center in terms]
        ).sum()

    def _train_task(self, x: Tensor, y: Tensor) -> None:
        super()._train_task(x, y)
        task_fisher = self._compute_fisher_diagonal(x, y)
        for name, value in self._network.named_parameters():
            fisher, center = self._get_penalty_terms(name, value)
            self._fisher_diagonal[name] = fisher + task_fisher[name]
            fraction = task_fisher[name] / self._fisher_diagonal[name].clamp_min(1e-30)
            self._center[name] = center.lerp(value.detach(), fraction)

    def _compute_fisher_diagonal(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Return the class-balanced mean of the per-sample squared gradients.

        A sample's gradient for a linear layer is the outer product of its error and its input, so
        one backward pass is enough.
        """
        preactivations = self._network.body(x)
        features = silu(preactivations)
        logits = self._network.compute_logits(features)
        loss = self._compute_task_loss(logits, y) * len(y)
        errors = torch.autograd.grad(loss, [preactivations, logits])
        weights = torch.from_numpy(compute_balancing_weights(y.numpy())).float()
        inner, outer = (error.square() * (weights / weights.sum())[:, None] for error in errors)
        return {
            "body.weight": inner.T @ x.square(),
            "body.bias": inner.sum(dim=0),
            "weight": outer.T @ features.detach().square(),
            "bias": outer.sum(dim=0),
        }

"""Learning without forgetting (LwF)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dermcil.learners.baselines.regularized import Penalty, RegularizedLearner

TEMPERATURE = 2.0  # of the softmax in distillation


class LwF(RegularizedLearner):
    """Distills the earlier classes' outputs from the previous network, on the new samples."""

    strength = 0.3
    learning_rate = 1e-3
    weight_decay = 1.0

    epsilon = 1e-3

    def _build_penalty(self, x: Tensor) -> Penalty:
        with torch.no_grad():
            teacher_logits = self._network(x)[:, : self._known_class_count]

        def compute_distillation_loss(indices: Tensor, logits: Tensor) -> Tensor:
            targets = (teacher_logits[indices] / TEMPERATURE).softmax(1)
            student_logits = logits[:, : self._known_class_count]
            return TEMPERATURE**2 * cross_entropy(student_logits / TEMPERATURE, targets)

        return compute_distillation_loss

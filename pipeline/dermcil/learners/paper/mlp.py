"""The paper's first method: one small network for each task."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dermcil.core.errors import UnsupportedScenarioError
from dermcil.core.splits import assign_folds
from dermcil.core.validation import Count, PositiveNumber
from dermcil.learners.core.base import Learner
from dermcil.learners.core.settings import PerTask
from dermcil.learners.core.training import train_network, use_seed

VALIDATION_FOLD_COUNT = 10


def build_perceptron(widths: Sequence[int]) -> nn.Sequential:
    """Build a multilayer perceptron.

    Args:
        widths: Layer widths, from the input to the output.

    Returns:
        Linear layers with ReLU between them.
    """
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def select_validation_samples(codes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Hold out a stratified tenth of the groups, but never all samples of a class.

    Args:
        codes: Class code of each sample.
        groups: Lesion or patient of each sample.
        seed: Seed of the split.

    Returns:
        A boolean mask of the validation samples.
    """
    held_out = assign_folds(codes, groups, VALIDATION_FOLD_COUNT, seed) == 0
    absent_from_training = ~np.isin(codes, codes[~held_out])
    return held_out & ~np.isin(groups, groups[absent_from_training])


def compute_log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Compute a log-softmax that does not round near-certain predictions to a tie at 0.

    Args:
        logits: N × C outputs of one head.

    Returns:
        N × C log-probabilities in float64.
    """
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    remainder = np.exp(np.sort(shifted, axis=1)[:, :-1]).sum(axis=1, keepdims=True)
    return shifted - np.log1p(remainder)


class TaskHeads(Learner):
    """Each head gives a softmax over its task's classes; the highest probability is predicted.

    Attributes:
        hidden: Widths of a head's hidden layers.
        learning_rate: Step size of Adam.
        batch_size: Samples per step.
        epochs: Maximum number of epochs per task.
        patience: Epochs without a better validation accuracy after which training stops.
    """

    hidden: PerTask[Sequence[Count]] = (512, 256)
    learning_rate: PerTask[PositiveNumber] = 1e-3
    batch_size: PerTask[Count] = 200
    epochs: PerTask[Count] = 200
    patience: PerTask[Count] = 10

    rejects_known_classes = True

    def _validate_task(self, classes: list[Any], shape: tuple[int, ...]) -> None:
        super()._validate_task(classes, shape)
        if len(classes) < 2:
            raise UnsupportedScenarioError(
                f"mlp needs two classes or more in each task, got only {classes[0]}, whose head "
                "would always predict it. Join it to another task, or use another classifier."
            )

    def _start(self, shape: tuple[int, ...]) -> None:
        self._heads: list[nn.Module] = []

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        targets = codes - codes.min()
        held_out = select_validation_samples(targets, groups, self.seed)
        x_train, y_train = torch.from_numpy(x[~held_out]), torch.from_numpy(targets[~held_out])
        x_valid, y_valid = torch.from_numpy(x[held_out]), torch.from_numpy(targets[held_out])
        with use_seed(self.seed + len(self._heads)):
            head = build_perceptron([x.shape[1], *self.hidden, int(targets.max()) + 1])

            def compute_accuracy() -> float:
                return float((head(x_valid).argmax(dim=1) == y_valid).float().mean())

            train_network(
                head,
                lambda indices: cross_entropy(head(x_train[indices]), y_train[indices]),
                len(x_train),
                epochs=self.epochs,
                batch_size=self.batch_size,
                learning_rate=self.learning_rate,
                validate=compute_accuracy if held_out.any() else None,
                patience=self.patience,
            )
        self._heads.append(head)

    @torch.no_grad()
    def _scores(self, x: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(x)
        return np.hstack([compute_log_probabilities(head(inputs).numpy()) for head in self._heads])

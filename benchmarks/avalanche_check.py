"""Compare slda, ewc and lwf with Avalanche's, on the same vectors and folds.

    PYTHONPATH=AVALANCHE_DIRECTORY python benchmarks/avalanche_check.py HAM_CACHE

Avalanche's EWC and LwF run twice: in its training loop, and as the penalty in dermcil's loop.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as as_dataset
from avalanche.training import supervised
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin
from avalanche.training.regularization import LearningWithoutForgetting
from even_lesions import TASKS, EvenLesions, read_even_lesions
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dermcil.evaluation.metrics import compute_balanced_accuracy
from dermcil.evaluation.runner import FoldPredictions, run_scenario
from dermcil.learners.baselines.ewc import EWC
from dermcil.learners.baselines.lwf import TEMPERATURE, LwF
from dermcil.learners.baselines.regularized import Penalty, RegularizedLearner
from dermcil.learners.baselines.slda import SLDA
from dermcil.learners.core.base import Learner
from dermcil.learners.core.weighting import compute_balancing_weights

CLASS_COUNT = sum(map(len, TASKS))
SEEDS = range(3)


def create_silent_evaluator() -> EvaluationPlugin:
    """Return an Avalanche evaluator that logs nothing."""
    return EvaluationPlugin(loggers=[])


@dataclass(eq=False, kw_only=True)
class AvalancheSLDA(Learner):
    """Avalanche's streaming updates, with the same shrinkage as dermcil's SLDA."""

    def _start(self, shape: tuple[int, ...]) -> None:
        self._dermcil = SLDA()
        self._avalanche = supervised.StreamingLDA(
            slda_model=nn.Identity(),
            criterion=cross_entropy,
            input_size=shape[0],
            num_classes=CLASS_COUNT,
            evaluator=create_silent_evaluator(),
        )

    def _learn(self, x: np.ndarray, codes: np.ndarray, groups: np.ndarray) -> None:
        self._dermcil.partial_fit(x, codes)
        for row, code in zip(torch.tensor(x), torch.tensor(codes), strict=True):
            self._avalanche.fit(row[None], code[None])

    def _scores(self, x: np.ndarray) -> np.ndarray:
        sums = self._dermcil._sums
        ridge = sums.compute_ridge(self._dermcil.shrinkage) / sums.counts.sum()
        self._avalanche.shrinkage_param = ridge / (1 + ridge)
        return self._avalanche.predict(torch.tensor(x))[:, : self.n_classes].numpy()


@dataclass(eq=False, kw_only=True)
class EWCPenalty(EWC):
    """Avalanche's Fisher information and penalty. Samples are weighted as in dermcil."""

    def _build_network(self, width: int) -> None:
        super()._build_network(width)
        self._plugin, self._task_count = EWCPlugin(ewc_lambda=1.0), 0

    def _mock_strategy(self, **attributes: object) -> SimpleNamespace:
        clock = SimpleNamespace(train_exp_counter=self._task_count)
        return SimpleNamespace(model=self._network, device="cpu", clock=clock, **attributes)

    def _build_penalty(self, x: Tensor) -> Penalty:
        def compute_penalty(indices: Tensor, logits: Tensor) -> Tensor:
            strategy = self._mock_strategy(loss=torch.zeros(()))
            self._plugin.before_backward(strategy)
            return strategy.loss

        return compute_penalty

    def _train_task(self, x: Tensor, y: Tensor) -> None:
        RegularizedLearner._train_task(self, x, y)
        weights = compute_balancing_weights(y.numpy())
        sqrt_weights = np.sqrt(weights / weights.mean())
        dataset = torch.utils.data.TensorDataset(x, torch.arange(len(y)), torch.zeros_like(y))
        optimiser = torch.optim.SGD(self._network.parameters())
        self._plugin.after_training_exp(
            self._mock_strategy(
                _criterion=lambda logits, i: (
                    sqrt_weights[int(i)] * self._compute_task_loss(logits, y[i])
                ),
                optimizer=optimiser,
                experience=SimpleNamespace(dataset=dataset),
                train_mb_size=1,
            )
        )
        optimiser.zero_grad()
        self._task_count += 1


@dataclass(eq=False, kw_only=True)
class LwFPenalty(LwF):
    """Avalanche's distillation loss, which omits the square of the temperature."""

    def _build_penalty(self, x: Tensor) -> Penalty:
        loss = LearningWithoutForgetting(temperature=TEMPERATURE)._distillation_loss
        teacher_logits = self._network(x).detach()
        return lambda i, z: (
            TEMPERATURE**2 * loss(z, teacher_logits[i], range(self._known_class_count))
        )


class AvalancheLoop(RegularizedLearner):
    """Avalanche's training loop, with dermcil's network, scaling and class-balanced sampling.

    The softmax spans all classes so far, and the learning rate is constant.
    """

    create_strategy: Callable[..., supervised.Naive]

    def _train_task(self, x: Tensor, y: Tensor) -> None:
        self._network.expand_outputs(self.n_classes)
        if not self._known_class_count:
            parameters = self._network.parameters()
            self._avalanche = self.create_strategy(
                model=self._network,
                optimizer=torch.optim.Adam(parameters, self.learning_rate, eps=self.epsilon),
                criterion=cross_entropy,
                train_mb_size=self.batch_size,
                evaluator=create_silent_evaluator(),
            )
        indices = self._draw_indices(y)
        stream = benchmark_from_datasets(train=[as_dataset(x[indices], y[indices], task_labels=0)])
        self._avalanche.train(stream.train_stream[0])


class EWCLoop(AvalancheLoop, EWC):
    """Avalanche's EWC strategy."""

    def create_strategy(self, **options: object) -> supervised.EWC:
        """Create the strategy, with a penalty weight that matches dermcil's."""
        # Avalanche squares the mean gradient of a batch. That is about `batch_size` times smaller
        # than the mean squared gradient of its samples.
        return supervised.EWC(ewc_lambda=self.strength * self.batch_size, **options)


class LwFLoop(AvalancheLoop, LwF):
    """Avalanche's LwF strategy."""

    def create_strategy(self, **options: object) -> supervised.LwF:
        """Create the strategy, with a distillation weight that matches dermcil's."""
        alpha = self.strength * TEMPERATURE**2
        return supervised.LwF(alpha=alpha, temperature=TEMPERATURE, **options)


def compare_learners(
    title: str, learner: Callable, reference: Callable, data: EvenLesions, seeds: range
) -> None:
    """Print the BAAC of both learners, and the fraction of their predictions that are equal."""

    def run_seeds(factory: Callable) -> list[FoldPredictions]:
        arguments = (data.vectors["final"], data.labels, data.groups, TASKS, data.folds, False)
        return [run_scenario(partial(factory, seed=seed), *arguments) for seed in seeds]

    runs = run_seeds(learner), run_seeds(reference)
    baac = [
        np.mean([compute_balanced_accuracy(r.predicted_labels, r.true_labels) for r in side])
        for side in runs
    ]
    agreement = np.mean(
        [a.predicted_labels == b.predicted_labels for a, b in zip(*runs, strict=True)]
    )
    print(f"{title}: dermcil {baac[0]:.2f}, Avalanche {baac[1]:.2f}, agreement {agreement:.2%}")


def main() -> None:
    """Run all comparisons."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path, help="HAM10000's vectors, with layers (.h5 or .npz)")
    data = read_even_lesions(parser.parse_args().cache)
    warnings.simplefilter("ignore")
    compare_learners("slda", SLDA, AvalancheSLDA, data, range(1))
    compare_learners("ewc, Avalanche's penalty", EWC, EWCPenalty, data, range(1))
    compare_learners("lwf, Avalanche's penalty", LwF, LwFPenalty, data, range(1))
    settings = {"task_softmax": False, "weight_decay": 0.0}
    compare_learners("ewc, Avalanche's loop", partial(EWC, **settings), EWCLoop, data, SEEDS)
    compare_learners("lwf, Avalanche's loop", partial(LwF, **settings), LwFLoop, data, SEEDS)


if __name__ == "__main__":
    main()

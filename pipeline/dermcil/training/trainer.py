"""The training loop: AdamW with warm-up and cosine decay, on any number of processes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dermcil.core.errors import UserError
from dermcil.core.progress import report_progress
from dermcil.core.splits import validate_seed
from dermcil.core.validation import Count, PositiveNumber, validate_value
from dermcil.training.distributed import DistributedContext
from dermcil.training.resume import Curve, ResumeState

WEIGHT_DECAY, WARMUP_FRACTION, MAX_GRADIENT_NORM = 0.05, 0.05, 1.0


@dataclass(frozen=True)
class TrainingConfig:
    """Hyperparameters of a training run. Invalid values raise `UserError`.

    Attributes:
        epochs: Maximum number of passes over the training samples.
        batch_size: Images in one step, summed over all processes.
        learning_rate: Peak of the schedule.
        seed: Seed of the initial weights, the batch order and the augmentation.
        patience: Epochs without a higher validation BAAC before training stops. None never stops.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    patience: int | None = None

    def __post_init__(self) -> None:
        validate_value("epochs", self.epochs, Count)
        validate_value("batch_size", self.batch_size, Count)
        validate_value("patience", self.patience, Count | None)
        validate_value("learning_rate", self.learning_rate, PositiveNumber)
        validate_seed(self.seed)

    def to_dict(self) -> dict[str, Any]:
        """Return the values under the keys that checkpoints and run keys use."""
        return {
            "epochs": int(self.epochs),
            "batch_size": int(self.batch_size),
            "learning_rate": float(self.learning_rate),
            "seed": int(self.seed),
            "patience": self.patience and int(self.patience),
        }

    def compute_learning_rate(self, step: int, step_count: int) -> float:
        """Return the learning rate at the zero-based `step` of a run of `step_count` steps."""
        warmup = min(1, (step + 1) / (WARMUP_FRACTION * step_count))
        return self.learning_rate * warmup * (1 + math.cos(math.pi * step / step_count)) / 2


def find_best_epoch(curve: Curve) -> int:
    """Return the first epoch of `curve` with the highest validation BAAC, counted from 1."""
    return int(np.argmax([record["val_baac"] for record in curve])) + 1


class Trainer:
    """Minimizes an objective, and reads its losses from the device only once an epoch.

    An epoch's random numbers depend only on the seed and the epoch, so resuming changes no result.

    Args:
        objective: Returns named losses, of which `loss` is minimized.
        load_inputs: Maps the sample indices of a batch to the arguments of `objective`.
        indices: Indices of the training samples.
        config: Hyperparameters.
        context: Device and process group.

    Raises:
        UserError: If a process would get fewer than two images in a step.
    """

    def __init__(
        self,
        objective: nn.Module,
        load_inputs: Callable[[np.ndarray], tuple[Tensor, ...]],
        indices: np.ndarray,
        config: TrainingConfig,
        context: DistributedContext,
    ) -> None:
        self._objective, self._load_inputs = objective.to(context.device), load_inputs
        self._indices, self._config, self._context = indices, config, context
        self._batch_size = min(config.batch_size, len(indices)) // context.size * context.size
        if self._batch_size < 2 * context.size:
            raise UserError(
                f"{context.size} process(es) need at least {2 * context.size} images per step, got "
                f"batch_size {config.batch_size} and {len(indices)} training images."
            )
        groups = param_groups_weight_decay(objective, WEIGHT_DECAY, ["network.positions"])
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._scaler = torch.GradScaler(context.device.type, enabled=context.dtype == torch.float16)
        self._best_weights: dict[str, Tensor] = {}  # on the device

    def run_epochs(
        self,
        state: ResumeState,
        on_epoch: Callable[[Curve], None],
        validate: Callable[[], float] | None = None,
    ) -> Curve:
        """Train until the last epoch or until early stopping.

        Args:
            state: File to resume from and to save to.
            on_epoch: Called with the curve after each epoch, in the main process.
            validate: Returns the validation BAAC. If given, the objective ends with the weights
                of its best epoch.

        Returns:
            One record for each epoch.

        Raises:
            UserError: If the GPU runs out of memory or the loss is not finite.
        """
        context, config = self._context, self._config
        tensors, curve = context.broadcast_result(state.load_state)
        self._restore_state(tensors)
        model = self._objective if context.size == 1 else DistributedDataParallel(self._objective)
        while len(curve) < config.epochs:
            if curve and config.patience and len(curve) - find_best_epoch(curve) >= config.patience:
                break
            start_time = time.perf_counter()
            try:
                record = {"epoch": len(curve) + 1, **self._run_epoch(model, len(curve))}
            except torch.OutOfMemoryError as error:
                message = f"The GPU is out of memory. Lower batch_size from {config.batch_size}."
                raise UserError(message) from error
            if not math.isfinite(loss := record["loss"]):
                raise UserError(
                    f"The loss is {loss}. Lower learning_rate from {config.learning_rate}."
                )
            if validate:
                record["val_baac"] = context.broadcast_result(validate)
            curve.append(record | {"seconds": time.perf_counter() - start_time})
            if validate and find_best_epoch(curve) == len(curve):
                self._best_weights = {k: v.clone() for k, v in self._objective.state_dict().items()}
            if context.is_main:
                state.save_if_due(self._collect_state(), curve)
                on_epoch(curve)
        if self._best_weights:
            self._objective.load_state_dict(self._best_weights)
        self._objective.eval()
        return curve

    def _run_epoch(self, model: nn.Module, epoch: int) -> dict[str, float]:
        context, config = self._context, self._config
        step_count = len(self._indices) // self._batch_size
        rng = np.random.default_rng([config.seed, epoch])
        order = rng.permutation(self._indices)[: step_count * self._batch_size]
        torch.manual_seed(int(rng.integers(2**31)) + context.rank)
        parameters, history = list(model.train().parameters()), []
        for step, indices in enumerate(order.reshape(step_count, context.size, -1)):
            run_step = epoch * step_count + step
            rate = config.compute_learning_rate(run_step, config.epochs * step_count)
            for group in self._optimizer.param_groups:
                group["lr"] = rate
            inputs = self._load_inputs(indices[context.rank])
            with context.use_autocast():
                losses = model(*inputs)
            self._optimizer.zero_grad()
            self._scaler.scale(losses["loss"]).backward()
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM, foreach=True)
            self._scaler.step(self._optimizer)
            self._scaler.update()
            history.append(torch.stack(list(losses.values())).detach())
            if context.is_main:
                report_progress(f"epoch {epoch + 1}", step + 1, step_count)
        mean_losses = context.reduce_mean(torch.stack(history).mean(0))
        return dict(zip(losses, mean_losses.tolist(), strict=True))

    def _collect_state(self) -> dict[str, Tensor]:
        sections = {"now": self._objective.state_dict(), "best": self._best_weights}
        sections |= self._optimizer.state_dict()["state"]  # keyed by parameter index
        return {f"{name}/{k}": v for name, section in sections.items() for k, v in section.items()}

    def _restore_state(self, tensors: dict[str, Tensor]) -> None:
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            section, _, key = name.partition("/")
            sections[section][key] = tensor
        if sections:
            self._objective.load_state_dict(sections.pop("now"))
            self._best_weights = sections.pop("best", {})
            moments = {int(index): section for index, section in sections.items()}
            self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

"""Supervised training of a whole network, with early stopping on the validation BAAC."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dermcil.core.progress import track_progress
from dermcil.evaluation.metrics import compute_balanced_accuracy
from dermcil.scenarios.pool import TrainingSplit
from dermcil.training.compilation import compile_deepest_stage
from dermcil.training.distributed import DistributedContext
from dermcil.training.initial_model import InitialModel
from dermcil.training.pixels import BatchLoader, copy_to_device
from dermcil.training.resume import Curve, ResumeState
from dermcil.training.trainer import Trainer, TrainingConfig

LABEL_SMOOTHING = 0.1
INFERENCE_BATCH_SIZE = 64


class ClassificationObjective(nn.Module):
    """Label-smoothed cross-entropy, with each image weighted by its inverse class frequency.

    The `weight` argument of torch's loss would also weight the smoothing term, which biases every
    image towards the rare classes.

    Args:
        network: Maps images to logits.
        class_counts: Number of training images of each class.
    """

    weights: Tensor

    def __init__(self, network: nn.Module, class_counts: np.ndarray) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("weights", torch.tensor(class_counts.mean() / class_counts).float())

    def forward(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the mean loss of a batch, under the key `loss`."""
        losses = functional.cross_entropy(
            self.network(images).float(), targets, reduction="none", label_smoothing=LABEL_SMOOTHING
        )
        return {"loss": (losses * self.weights[targets]).mean()}


@dataclass
class FineTuner:
    """One fine-tuning run.

    Attributes:
        initial_model: Architecture and initial weights.
        split: Training and validation samples.
        pixels: Decoded image of every sample in the pool.
        config: Hyperparameters. Its seed also initializes the classifier.
        context: Device and process group.
        augment: Whether training images are augmented.
        network: The network that is trained.
    """

    initial_model: InitialModel
    split: TrainingSplit
    pixels: np.ndarray
    config: TrainingConfig
    context: DistributedContext
    augment: bool = True

    def __post_init__(self) -> None:
        torch.manual_seed(self.config.seed)
        model = self.initial_model
        self.network = model.build_network(len(self.split.classes))
        self._loader = BatchLoader(self.pixels, self.context.device, model.mean, model.std)

    def train_network(self, state: ResumeState, on_epoch: Callable[[Curve], None]) -> Curve:
        """Train, and leave `network` with the weights of its best epoch.

        Args:
            state: File to resume from and to save to.
            on_epoch: Called with the curve after each epoch.

        Returns:
            One record for each epoch.
        """
        train, val, targets = self.split.train, self.split.val, self.split.targets
        device = self.context.device

        def load_inputs(indices: np.ndarray) -> tuple[Tensor, Tensor]:
            images = self._loader.load_batch(indices, self.augment)
            return images, copy_to_device(targets[indices], device)

        def compute_validation_baac() -> float:
            return compute_balanced_accuracy(self.compute_logits(val).argmax(axis=1), targets[val])

        image_count = len(train) * self.config.epochs // self.context.size
        compile_deepest_stage(self.network, image_count, device)
        objective = ClassificationObjective(self.network, np.bincount(targets[train]))
        trainer = Trainer(objective, load_inputs, train, self.config, self.context)
        return trainer.run_epochs(state, on_epoch, compute_validation_baac)

    def compute_logits(self, indices: np.ndarray) -> np.ndarray:
        """Return the logits of the pool's samples `indices`, of shape (samples, classes)."""
        self.network.eval()
        batches = np.split(indices, range(INFERENCE_BATCH_SIZE, len(indices), INFERENCE_BATCH_SIZE))
        with torch.no_grad(), self.context.use_autocast():
            images = map(self._loader.load_batch, track_progress(batches, "scoring"))
            return torch.cat(list(map(self.network, images))).double().cpu().numpy()

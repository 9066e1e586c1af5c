"""The model that fine-tuning starts from: a checkpoint, a size with random weights, or timm's."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import nn

from dermcil.backbones import registry, timm_loader
from dermcil.backbones.checkpoint import wrap_load_errors
from dermcil.backbones.hierarchical import HierarchicalTransformer, load_network
from dermcil.core.errors import UserError, validate_choice, wrap_errors
from dermcil.core.files import hash_file
from dermcil.core.transformer_config import MEAN, SIZES, STD, resolve_config, validate_image_size
from dermcil.storage import checkpoint
from dermcil.storage.checkpoint import CheckpointMetadata

DROPOUT_RATES = {"drop_rate": 0.1, "drop_path_rate": 0.2}
_LARGE_PARAMETER_COUNT = 20_000_000


@dataclass(frozen=True)
class InitialModel:
    """An architecture and its initial weights.

    Attributes:
        name: Backbone name that the fine-tuned checkpoint records.
        metadata: Metadata of the source checkpoint. Its `shape` is None for a timm model.
        image_size: Input side in pixels.
        weights: File of the weights. None for random weights.
        mean: Mean of each RGB channel, on a scale from 0 to 1.
        std: Standard deviation of each channel, on the same scale.
        fingerprints: Hashes of the samples that the weights were trained on.
    """

    name: str
    metadata: CheckpointMetadata
    image_size: int
    weights: Path | None = None
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD
    fingerprints: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """The entries that a checkpoint's training step records about this model."""
        weights = f"sha256:{hash_file(self.weights)}" if self.weights else "random"
        return {"backbone": self.name, "weights": weights, "image_size": self.image_size}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything about this model that affects a training result."""
        return self.recipe | {"shape": self.metadata.shape and self.metadata.shape.to_dict()}

    @cached_property
    def parameter_count(self) -> int:
        """Number of parameters, with a classifier of two classes."""
        return sum(parameter.numel() for parameter in self.build_network(2).parameters())

    @property
    def default_learning_rate(self) -> float:
        """Default peak learning rate for fine-tuning."""
        return 1e-4 if self.parameter_count > _LARGE_PARAMETER_COUNT else 3e-4

    def build_network(self, class_count: int) -> nn.Module:
        """Return the network on the CPU, with a new classifier of `class_count` outputs."""
        if self.metadata.shape and self.weights:
            return load_network(self.weights, class_count, **DROPOUT_RATES)
        if self.metadata.shape:
            return HierarchicalTransformer(self.metadata.shape, class_count, **DROPOUT_RATES)
        try:
            return self._build_timm_network(num_classes=class_count, **DROPOUT_RATES)
        except TypeError:  # a network without residual branches, such as VGG, has no drop path
            drop_rate = DROPOUT_RATES["drop_rate"]
            return self._build_timm_network(num_classes=class_count, drop_rate=drop_rate)

    def _build_timm_network(self, **settings: Any) -> nn.Module:
        architecture = self.name.removeprefix("timm:")
        if timm.get_pretrained_cfg(architecture).fixed_input_size:
            settings["img_size"] = self.image_size
        if self.weights is None:
            return timm.create_model(architecture, **settings)
        with wrap_load_errors(self.weights, self.name):
            return timm_loader.create_model(architecture, self.weights, **settings)


def resolve_initial_model(
    backbone: str, image_size: int | None = None, random_weights: bool = False
) -> InitialModel:
    """Resolve the `backbone` argument of `finetune`.

    Args:
        backbone: A checkpoint path, a key of `SIZES`, or `timm:<name>`.
        image_size: Input side in pixels. None uses the backbone's.
        random_weights: Whether to use only the architecture.

    Raises:
        UserError: If the backbone is unknown or corrupt, or does not accept `image_size`.
    """
    if backbone in SIZES:
        config = resolve_config(backbone, image_size=image_size)
        return InitialModel("hierarchical", CheckpointMetadata(config), config.image_size)
    name, path = registry.parse_backbone_name(backbone)
    if path is not None:
        config = checkpoint.read_transformer_config(path)
        if image_size not in (None, size := config.image_size):
            raise UserError(f"image_size must be {size} for {path}, got {image_size}. Omit it.")
        if random_weights:
            return InitialModel("hierarchical", CheckpointMetadata(config), size)
        metadata = checkpoint.read_checkpoint_metadata(path)
        fingerprints = checkpoint.read_training_fingerprints(path)
        return InitialModel(name, metadata, size, path, fingerprints=fingerprints)
    if not name.startswith("timm:"):
        validate_choice("backbone to fine-tune", name, [*SIZES, "timm:<name>", "<checkpoint>"])
    if image_size is not None:
        validate_image_size(image_size, 32)
    architecture, transform, *_ = timm_loader.get_configuration(name.removeprefix("timm:"))
    name, native_size = f"timm:{architecture}", transform["input_size"][-1]
    weights = None if random_weights else timm_loader.download_weights(architecture)
    size = image_size or native_size
    mean, std = transform["mean"], transform["std"]
    model = InitialModel(name, CheckpointMetadata(None), size, weights, mean, std)
    message = (
        f"{name} does not accept image_size {size}. Its native size is {native_size}: use "
        "that, or another baseline."
    )
    with wrap_errors(message, RuntimeError, AssertionError), torch.no_grad():
        model.build_network(2).eval()(torch.zeros(1, 3, size, size))
    return model

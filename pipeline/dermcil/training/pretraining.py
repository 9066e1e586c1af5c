"""Self-supervised pretraining: masked patch reconstruction and a contrastive loss on two views."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dermcil.backbones.hierarchical import HierarchicalTransformer
from dermcil.core.transformer_config import TransformerConfig
from dermcil.training.compilation import compile_deepest_stage
from dermcil.training.distributed import DistributedContext
from dermcil.training.pixels import BatchLoader
from dermcil.training.trainer import Trainer, TrainingConfig

MASK_RATIO, TEMPERATURE, PROJECTION_WIDTH = 0.4, 0.2, 128


def sample_masks(image_count: int, side: int, device: torch.device) -> Tensor:
    """Choose `MASK_RATIO` of each image's patches at random.

    Args:
        image_count: Number of masks.
        side: Patches along one side of an image.
        device: Device of the result.

    Returns:
        A boolean tensor of shape (image_count, side, side), true for the masked patches.
    """
    ranks = torch.rand(image_count, side * side, device=device).argsort(1)
    return (ranks < round(MASK_RATIO * side**2)).view(image_count, side, side)


def _select_masked_patches(patches: Tensor, masks: Tensor) -> Tensor:
    """Return `patches[masks]`, flattened, without the synchronization of boolean indexing."""
    count = len(masks) * round(MASK_RATIO * masks.shape[1] ** 2)
    indices = masks.flatten().byte().argsort(descending=True, stable=True)[:count]
    return patches.reshape(masks.numel(), -1).index_select(0, indices)


def compute_nt_xent(pairs: Tensor) -> Tensor:
    """Compute SimCLR's loss, in which each view must identify its pair among all other views.

    Args:
        pairs: Projections of shape (images, 2, width).

    Returns:
        The mean loss.
    """
    views = functional.normalize(pairs.flatten(0, 1), dim=1)
    diagonal = torch.eye(len(views), dtype=torch.bool, device=views.device)
    similarity = (views @ views.T / TEMPERATURE).masked_fill(diagonal, -torch.inf)
    return functional.cross_entropy(similarity, torch.arange(len(views), device=views.device) ^ 1)


class PretrainingObjective(nn.Module):
    """A new network, and the heads that compute both losses from one pass over masked views.

    Args:
        config: Dimensions of the network.
        gather: Concatenates the projections of all processes.
    """

    def __init__(
        self, config: TransformerConfig, gather: Callable[[Tensor], Tensor] = lambda batch: batch
    ) -> None:
        super().__init__()
        width = config.widths[-1]
        self.network, self._gather = HierarchicalTransformer(config), gather
        self.mask_token = nn.Parameter(torch.zeros(config.width))
        self.decoder = nn.Linear(width, 3 * config.stride**2)
        self.projector = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, PROJECTION_WIDTH)
        )

    def compute_outputs(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network and both heads. No masked pixel affects the outputs.

        Args:
            images: Normalized views of shape (batch, 3, size, size).
            masks: Result of `sample_masks`.

        Returns:
            The reconstruction of each masked patch, and the projection of each view.
        """
        config = self.network.config
        patches = torch.where(masks[..., None], self.mask_token, self.network.patches(images))
        tokens, ratio = self.network.encode_patches(patches)[-1], config.stride // config.patch_size
        # Each final token reconstructs the ratio × ratio patches that were merged into it.
        decoded = self.decoder(tokens).unflatten(-1, (ratio, ratio, -1)).transpose(2, 3)
        return _select_masked_patches(decoded, masks), self.projector(tokens.mean((1, 2)))

    def forward(self, images: Tensor, masks: Tensor) -> dict[str, Tensor]:
        """Return both losses and their sum. Views 2i and 2i + 1 must show the same image."""
        decoded, projections = self.compute_outputs(images, masks)
        patch = self.network.config.patch_size
        patches = images.unfold(2, patch, patch).unfold(3, patch, patch).movedim(1, 3)
        targets = _select_masked_patches(patches, masks)
        with torch.autocast(images.device.type, enabled=False):
            reconstruction = functional.mse_loss(decoded.float(), targets)
            contrastive = compute_nt_xent(self._gather(projections.float().unflatten(0, (-1, 2))))
        loss = reconstruction + contrastive
        return {"loss": loss, "reconstruction": reconstruction, "contrastive": contrastive}


def build_pretrainer(
    architecture: TransformerConfig,
    pixels: np.ndarray,
    config: TrainingConfig,
    context: DistributedContext,
) -> tuple[HierarchicalTransformer, Trainer]:
    """Create a network and the trainer that pretrains it.

    Args:
        architecture: Dimensions of the network.
        pixels: All training images, as uint8 of shape (images, size, size, 3).
        config: Hyperparameters. Its seed also initializes the weights.
        context: Device and process group.

    Returns:
        The untrained network and its trainer.
    """
    loader = BatchLoader(pixels, context.device)
    side = architecture.image_size // architecture.patch_size

    def load_inputs(indices: np.ndarray) -> tuple[Tensor, Tensor]:
        views = loader.load_batch(indices.repeat(2), augment=True)
        return views, sample_masks(len(views), side, context.device)

    torch.manual_seed(config.seed)
    objective = PretrainingObjective(architecture, context.gather_batches)
    view_count = 2 * len(pixels) * config.epochs // context.size
    compile_deepest_stage(objective.network, view_count, context.device)
    trainer = Trainer(objective, load_inputs, np.arange(len(pixels)), config, context)
    return objective.network, trainer

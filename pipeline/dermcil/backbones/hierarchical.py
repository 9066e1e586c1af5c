"""The hierarchical transformer: stages of global attention with token merging between them."""

from collections.abc import Callable
from pathlib import Path

import torch
from timm.layers import PatchEmbed, trunc_normal_
from timm.models.swin_transformer import PatchMerging
from timm.models.vision_transformer import Block, init_weights_vit_timm
from torch import Tensor, nn

from dermcil.backbones.checkpoint import wrap_load_errors
from dermcil.backbones.readout import pool_tokens
from dermcil.core.transformer_config import TransformerConfig
from dermcil.storage.checkpoint import (
    read_checkpoint_metadata,
    read_transformer_config,
    read_weights,
)

_HEAD_WIDTH = 32


class Stage(nn.Module):
    """Optional 2 × 2 token merging, followed by transformer blocks.

    Args:
        input_width: Channels of the input tokens. Tokens are merged if it differs from `width`.
        width: Channels of the output tokens.
        drop_path_rates: Stochastic depth rate of each block.

    Attributes:
        training_runner: If set, applies the blocks to the tokens in training mode.
    """

    training_runner: Callable[[nn.Sequential, Tensor], Tensor] | None = None

    def __init__(self, input_width: int, width: int, drop_path_rates: list[float]) -> None:
        super().__init__()
        self.merge = nn.Identity() if input_width == width else PatchMerging(input_width, width)
        head_count = width // _HEAD_WIDTH
        self.blocks = nn.Sequential(
            *(Block(width, head_count, qkv_bias=True, drop_path=rate) for rate in drop_path_rates)
        )

    def forward(self, grid: Tensor) -> Tensor:
        """Transform a token grid of shape (batch, side, side, channels)."""
        grid = self.merge(grid)
        block: Block
        for block in self.blocks:  # on a CPU, the fused kernel's backward pass is slow
            block.attn.fused_attn = grid.is_cuda or not torch.is_grad_enabled()
        if self.training and self.training_runner:
            return self.training_runner(self.blocks, grid.flatten(1, 2)).view(grid.shape)
        return self.blocks(grid.flatten(1, 2)).view(grid.shape)


class HierarchicalTransformer(nn.Module):
    """The network of Nasir et al. Its submodule names are the tensor names of a checkpoint.

    Args:
        config: Dimensions of the network.
        class_count: Outputs of the classifier. With 0, `forward` returns the pooled features.
        drop_rate: Dropout rate before the classifier.
        drop_path_rate: Stochastic depth rate of the last block; it rises linearly from 0.
    """

    def __init__(
        self,
        config: TransformerConfig,
        class_count: int = 0,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.patches = PatchEmbed(
            config.image_size, config.patch_size, 3, config.width, nn.LayerNorm, output_fmt="NHWC"
        )
        self.positions = nn.Parameter(torch.empty(1, *self.patches.grid_size, config.width))
        rates = torch.linspace(0, drop_path_rate, sum(config.depths)).split(list(config.depths))
        self.stages = nn.ModuleList(
            Stage(widths[max(i - 1, 0)], widths[i], rates[i].tolist()) for i in range(len(widths))
        )
        self.norm = nn.LayerNorm(widths[-1])
        self.dropout = nn.Dropout(drop_rate)
        self.head = nn.Linear(widths[-1], class_count) if class_count else nn.Identity()
        trunc_normal_(self.positions, std=0.02)
        self.apply(init_weights_vit_timm)

    def encode_patches(self, patches: Tensor) -> list[Tensor]:
        """Run the stages.

        Args:
            patches: Embedded patches of shape (batch, side, side, width).

        Returns:
            Each stage's token grid. The last one is layer-normalized.
        """
        grids = [patches + self.positions]
        for stage in self.stages:
            grids.append(stage(grids[-1]))
        return [*grids[1:-1], self.norm(grids[-1])]

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits, or the pooled features, of a (batch, 3, size, size) tensor."""
        return self.head(self.dropout(self.encode_patches(self.patches(images))[-1].mean((1, 2))))

    def compute_readouts(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the features that a cache stores.

        Args:
            images: Normalized images of shape (batch, 3, size, size).

        Returns:
            The `final` readout (pooled features) and the `layers` readout (each stage's mean).
        """
        grids = self.encode_patches(self.patches(images))
        layers = pool_tokens([(grid.flatten(1, 2), None) for grid in grids])
        return {"final": grids[-1].mean((1, 2)), "layers": layers}


def load_network(
    path: Path, class_count: int | None = None, **dropout_rates: float
) -> HierarchicalTransformer:
    """Load a checkpoint's network in evaluation mode.

    Args:
        path: Checkpoint from `pretrain` or `finetune`.
        class_count: Outputs of a new, random classifier. None keeps the checkpoint's classifier.
        **dropout_rates: `drop_rate` and `drop_path_rate` of the network.

    Returns:
        The network, on the CPU.

    Raises:
        UserError: If the checkpoint is missing, corrupt or of another architecture.
    """
    metadata, config = read_checkpoint_metadata(path), read_transformer_config(path)
    output_count = len(metadata.classes) if class_count is None else class_count
    network = HierarchicalTransformer(config, output_count, **dropout_rates)
    weights = {name: torch.from_numpy(array) for name, array in read_weights(path).items()}
    if class_count is not None:
        weights |= network.head.state_dict(prefix="head.")
    with wrap_load_errors(path, "the hierarchical transformer"):
        network.load_state_dict(weights)
    return network.eval()

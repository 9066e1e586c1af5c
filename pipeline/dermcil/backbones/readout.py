"""The `layers` readout: pooled vectors from several depths of the network."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from dermcil.core.features import Readouts

type Forward = Callable[[torch.Tensor], Readouts[torch.Tensor]]

DEPTH_COUNT = 4


def select_block_indices(depth: int) -> list[int]:
    """Return the index of the last block in each quarter of a transformer with `depth` blocks."""
    return sorted({-(-depth * quarter // DEPTH_COUNT) - 1 for quarter in range(1, DEPTH_COUNT + 1)})


def pool_tokens(blocks: Sequence[tuple[torch.Tensor, torch.Tensor | None]]) -> torch.Tensor:
    """Pool transformer blocks, after a layer norm without weights.

    Args:
        blocks: Each block's patch tokens (N × patches × d) and its prefix tokens, or None.

    Returns:
        N × vectors × d: for each block the first prefix token, if any, and the mean patch token.
    """
    vectors = []
    for patches, prefix in blocks:
        width = patches.shape[-1:]
        if prefix is not None:
            vectors.append(functional.layer_norm(prefix[:, 0], width))
        vectors.append(functional.layer_norm(patches, width).mean(1))
    return _stack_padded(vectors)


def pool_stages(maps: Sequence[torch.Tensor]) -> torch.Tensor:
    """Average each of the last four feature maps over the image.

    Args:
        maps: Each stage's output, N × C × H × W.

    Returns:
        N × stages × C, zero-padded to the widest stage.
    """
    return _stack_padded([stage.mean((2, 3)) for stage in maps[-DEPTH_COUNT:]])


def _stack_padded(vectors: list[torch.Tensor]) -> torch.Tensor:
    """Zero-pad each vector to the maximum width, which changes no norm and no distance."""
    max_width = max(vector.shape[1] for vector in vectors)
    return torch.stack([functional.pad(v, (0, max_width - v.shape[1])) for v in vectors], 1)


def build_timm_forward(model: Any, head: Callable[[torch.Tensor], torch.Tensor]) -> Forward:
    """Return a function that computes both readouts in one forward pass.

    Args:
        model: A timm model.
        head: Maps the model's final features to the embedding.
    """
    if not hasattr(model, "forward_intermediates"):
        return lambda images: head(model.forward_features(images))
    has_tokens = "return_prefix_tokens" in inspect.signature(model.forward_intermediates).parameters

    def forward(images: torch.Tensor) -> dict[str, torch.Tensor]:
        if not has_tokens:
            features, maps = model.forward_intermediates(images)
            return {"final": head(features), "layers": pool_stages(maps)}
        features, blocks = model.forward_intermediates(
            images,
            select_block_indices(len(model.feature_info)),
            return_prefix_tokens=getattr(model, "num_prefix_tokens", 0) > 0,
            output_fmt="NLC",
        )
        layers = pool_tokens([b if type(b) is tuple else (b, None) for b in blocks])
        return {"final": head(features), "layers": layers}

    return forward

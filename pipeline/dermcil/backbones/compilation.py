"""Compiling one transformer block for all of a model's blocks, if the run repays it."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dermcil.backbones import blocks
from dermcil.core.features import Features, compute_cosines

logger = logging.getLogger(__name__)

# Passes on one GPU × the blocks' weights: 200,000 passes of CLIP ViT-L/14. A prototype saved 74 µs
# on each (H200), which repays an estimated 15 seconds of compilation.
MIN_COMPILED_WORK = 6e13
MIN_COSINE = 0.9999  # of each readout of each image, between compiled and eager blocks


def is_worth_compiling(model: Any, pass_count: int) -> bool:
    """Return whether compilation saves time over `pass_count` passes through a fused `model`."""
    weight_count = sum(buffer.numel() for buffer in model.blocks.buffers())
    return pass_count * weight_count >= MIN_COMPILED_WORK


def compile_blocks(model: Any, batch_size: int, embed_batch: Callable[[], Features]) -> None:
    """Compile the blocks of a fused model. If that fails or changes a vector, they stay eager.

    Call it while no other thread runs torch, because tracing patches `torch.nn.Module`.

    Args:
        model: A vision transformer after `blocks.fuse_blocks`.
        batch_size: The only batch size that is compiled. Other batches run eagerly.
        embed_batch: Embeds a fixed batch of that size with `model`.
    """
    compiled = torch.compile(blocks.run_fused_block, dynamic=False)

    def run_block(block: blocks.FusedBlock, x: Tensor) -> blocks.BlockOutput:
        return (compiled if len(x) == batch_size else blocks.run_fused_block)(block, x)

    expected = embed_batch()
    _set_block_function(model, run_block)
    try:
        actual = embed_batch()
    except torch._dynamo.exc.TorchDynamoException as error:  # e.g. no C compiler
        reason = str(error).partition("\n")[0]
    else:
        if all((compute_cosines(actual[k], expected[k]) >= MIN_COSINE).all() for k in expected):
            return
        reason = f"a cosine to the eager model is below {MIN_COSINE}"
    logger.warning("torch.compile failed, so the model runs eagerly: %s", reason)
    _set_block_function(model, blocks.run_fused_block)


def _set_block_function(model: Any, function: blocks.BlockFunction) -> None:
    for block in model.blocks:
        block.run = function

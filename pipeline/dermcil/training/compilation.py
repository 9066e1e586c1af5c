"""Regional compilation of the hierarchical transformer's blocks for training on CUDA."""

import logging

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from dermcil.backbones.hierarchical import HierarchicalTransformer

logger = logging.getLogger(__name__)

# Forward multiply-accumulates of a whole run: about a minute of eager training on an H100.
MIN_COMPILED_OPERATIONS = 1.5e15


class CompiledBlockRunner:
    """Runs equal blocks through one compiled graph, or eagerly if compilation fails."""

    def __init__(self) -> None:
        self._run = torch.compile(_run_block, dynamic=False)

    def __call__(self, blocks: nn.Sequential, tokens: Tensor) -> Tensor:
        """Apply `blocks` to `tokens` of shape (batch, tokens, width)."""
        ones = tokens.new_ones(len(tokens), 1, 1)
        block: Block
        for block in blocks:
            # Each block has its own drop rate, which inside the graph would force a recompilation.
            arguments = block, tokens, block.drop_path1(ones), block.drop_path2(ones)
            try:
                tokens = self._run(*arguments)
            except torch._dynamo.exc.TorchDynamoException as error:  # e.g. no C compiler
                reason = str(error).partition("\n")[0]
                logger.warning("torch.compile failed, so training runs eagerly: %s", reason)
                self._run = _run_block
                tokens = _run_block(*arguments)
        return tokens


def _run_block(block: Block, tokens: Tensor, attention_scale: Tensor, mlp_scale: Tensor) -> Tensor:
    tokens = tokens + attention_scale * block.attn(block.norm1(tokens))
    return tokens + mlp_scale * block.mlp(block.norm2(tokens))


def compile_deepest_stage(network: nn.Module, image_count: int, device: torch.device) -> None:
    """Compile the training pass of the stage with the most blocks, if the run is long enough.

    That stage does most of the work with a single graph. Evaluation stays eager, so its batch
    sizes cause no recompilation, and the `state_dict` keys do not change.

    Args:
        network: Network to modify. Only a `HierarchicalTransformer` is compiled.
        image_count: Number of images that this process passes forward in the whole run.
        device: Training device. Only CUDA is compiled for.
    """
    if device.type != "cuda" or not isinstance(network, HierarchicalTransformer):
        return
    config = network.config
    index = config.depths.index(max(config.depths))
    side = config.image_size // config.patch_size * config.width // config.widths[index]
    stage = network.stages[index]
    parameter_count = sum(parameter.numel() for parameter in stage.parameters())
    if image_count * side**2 * parameter_count >= MIN_COMPILED_OPERATIONS:
        stage.training_runner = CompiledBlockRunner()  # type: ignore[assignment]

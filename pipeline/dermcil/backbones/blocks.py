"""timm's plain transformer block, rewritten as four fused linear layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dermcil.backbones.pinned import PinnedTransformer

# Builds a module with the interface of `Linear` from a weight, a bias and an activation's name
type LinearFactory = Callable[[Tensor, Tensor, str], nn.Module]
# The output tokens, the MLP's hidden units, and the factor that undoes their folded scale
type BlockOutput = tuple[Tensor, Tensor, float]
type BlockFunction = Callable[[FusedBlock, Tensor], BlockOutput]

# By timm's class: oneDNN's activation f, and the k for which the class computes f(kx) / k
_ACTIVATIONS = {"GELU": ("gelu", 1.0), "QuickGELU": ("swish", 1.702)}
IN_PLACE_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "gelu": torch.ops.aten.gelu_,
    "swish": torch.ops.aten.silu_,
}


class Linear(nn.Module):
    """A linear layer with an in-place activation or residual sum, for any device.

    Args:
        weight: Matrix of shape outputs × inputs.
        bias: Vector of length outputs.
        activation: A key of `IN_PLACE_ACTIVATIONS`.
    """

    def __init__(self, weight: Tensor, bias: Tensor, activation: str) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(weight.data), nn.Buffer(bias.data)
        self._activate = IN_PLACE_ACTIVATIONS[activation]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Return `activation(linear(x))`, or `linear(x) + residual` if `residual` is given."""
        y = functional.linear(x, self.weight, self.bias)
        return self._activate(y) if residual is None else y.add_(residual)


def is_fusable(model: Any) -> bool:
    """Return whether `FusedBlock` computes the same function as each block of `model`."""
    if isinstance(model, PinnedTransformer):
        return True
    from timm.models.vision_transformer import VisionTransformer

    return type(model) is VisionTransformer and all(map(_is_plain_block, model.blocks))


def _is_plain_block(block: Any) -> bool:
    from timm.layers import Attention, Mlp
    from timm.models.vision_transformer import Block

    if isinstance(block, FusedBlock):
        return True
    if (type(block), type(getattr(block, "attn", None))) != (Block, Attention):
        return False
    attention, mlp = block.attn, block.mlp
    if type(mlp) is not Mlp:
        return False
    names = "q_norm", "k_norm", "norm", "gate"
    extras = [mlp.norm, *(getattr(attention, name, None) for name in names)]
    return (
        all(extra is None or type(extra) is nn.Identity for extra in extras)
        and type(mlp.act).__name__ in _ACTIVATIONS
        and getattr(mlp.act, "approximate", "none") == "none"
    )


def fuse_blocks(model: Any, build_linear: LinearFactory) -> None:
    """Replace a model's blocks in place, one at a time, so that no weight is held twice.

    Args:
        model: A vision transformer for which `is_fusable` is true.
        build_linear: Builds each of a block's four layers.
    """
    for index in range(len(model.blocks)):
        model.blocks[index] = FusedBlock(model.blocks[index], build_linear)


class FusedBlock(nn.Module):
    """A block with layer scales folded into the weights, and activations and residuals fused.

    Args:
        block: The timm block to convert.
        build_linear: Builds each of the four layers.

    Attributes:
        run: `run_fused_block`, or its compiled equivalent.
    """

    def __init__(self, block: Any, build_linear: LinearFactory) -> None:
        super().__init__()
        activation, k = _ACTIVATIONS[type(block.mlp.act).__name__]
        self.run: BlockFunction = run_fused_block
        self.hidden_scale = 1 / k
        self.heads, self.norm1, self.norm2 = block.attn.num_heads, block.norm1, block.norm2
        self.qkv = build_linear(*_scale_layer(block.attn.qkv, 1.0), "none")
        weight, bias = _scale_layer(block.attn.proj, getattr(block.ls1, "gamma", 1.0))
        self.proj = build_linear(weight, bias, "none")
        self.fc1 = build_linear(*_scale_layer(block.mlp.fc1, k), activation)
        weight, bias = _scale_layer(block.mlp.fc2, getattr(block.ls2, "gamma", 1.0))
        self.fc2 = build_linear(weight if k == 1 else weight / k, bias, "none")

    def forward(self, x: Tensor) -> Tensor:
        """Transform tokens of shape N × tokens × width."""
        return self.run(self, x)[0]


def run_block(block: Any, x: Tensor) -> BlockOutput:
    """Apply a `FusedBlock`, or a timm block that could be fused, to tokens `x`."""
    if isinstance(block, FusedBlock):
        return block.run(block, x)
    x = x + block.ls1(block.attn(block.norm1(x)))
    hidden = block.mlp.act(block.mlp.fc1(block.norm2(x)))
    return x + block.ls2(block.mlp.fc2(hidden)), hidden, 1.0


def run_fused_block(block: FusedBlock, x: Tensor) -> BlockOutput:
    """Apply `block` to tokens `x` of shape N × tokens × width."""
    qkv = block.qkv(block.norm1(x)).unflatten(-1, (3, block.heads, -1)).permute(2, 0, 3, 1, 4)
    x = block.proj(_compute_attention(*qkv).flatten(2), x)
    hidden = block.fc1(block.norm2(x))
    return block.fc2(hidden, x), hidden, block.hidden_scale


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Map N × heads × tokens × channels to N × tokens × heads × channels."""
    if query.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)
    # On a CPU without AMX, torch's fused kernel uses no bfloat16 instruction. One image's scores
    # fit in the cache.
    output = query.new_empty(query.transpose(1, 2).shape)
    for index, (q, k, v) in enumerate(
        zip(query * query.shape[-1] ** -0.5, key, value, strict=True)
    ):
        weights = torch.bmm(q.contiguous(), k.contiguous().mT).softmax(-1)
        output[index] = torch.bmm(weights, v.contiguous()).transpose(0, 1)
    return output


def _scale_layer(layer: nn.Linear, factor: Tensor | float) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a layer whose output is `factor` times that of `layer`."""
    bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    if isinstance(factor, float) and factor == 1:
        return layer.weight, bias
    return layer.weight * torch.as_tensor(factor).to(bias).view(-1, 1), bias * factor

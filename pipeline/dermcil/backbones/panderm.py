"""PanDerm: a stock timm transformer, once its checkpoint's keys are renamed in memory."""

from typing import Any

import torch

from dermcil.backbones import vit
from dermcil.backbones.checkpoint import StateDict
from dermcil.backbones.runtime import TorchRunner
from dermcil.backbones.specs import BackboneSpec
from dermcil.core.errors import UserError


def load(backbone: BackboneSpec, **sizes: int) -> TorchRunner:
    """Build PanDerm from an official pretraining checkpoint.

    Args:
        backbone: Spec of the family `panderm`.
        **sizes: Overrides of timm's `embed_dim`, `depth` and `num_heads`.

    Returns:
        The model with its transform, on the CPU.

    Raises:
        UserError: If the checkpoint is corrupt, fine-tuned or of another architecture.
    """

    def convert_state(state: StateDict, _model: Any) -> StateDict:
        if any("fc_norm." in key or "relative_position_bias_table" in key for key in state):
            raise UserError(
                f"{backbone.weights} is a fine-tuned PanDerm, which has another architecture. Use "
                "the pretrained checkpoint from https://github.com/SiyuanYan1/PanDerm."
            )
        # The large checkpoint also contains modules that only pretraining uses.
        encoder = {k.removeprefix("encoder."): state[k] for k in state if k.startswith("encoder.")}
        return _rename_keys(encoder or state)

    return vit.load(backbone, convert_state, init_values=0.1, **sizes)


def _rename_keys(state: StateDict) -> StateDict:
    """Convert the layer scales and the separate query and value biases to timm's layout."""
    renamed = {
        key.replace(".gamma_1", ".ls1.gamma").replace(".gamma_2", ".ls2.gamma"): tensor
        for key, tensor in state.items()
    }
    for prefix in [key.removesuffix("q_bias") for key in state if key.endswith(".q_bias")]:
        query, value = renamed.pop(f"{prefix}q_bias"), renamed.pop(f"{prefix}v_bias")
        renamed[f"{prefix}qkv.bias"] = torch.cat([query, torch.zeros_like(query), value])
    return renamed

"""The rich readouts of a vision transformer, from the same forward pass as `layers`.

Raise `specs.RICH_VERSION` with any change to this arithmetic.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dermcil.backbones import blocks
from dermcil.backbones.readout import select_block_indices
from dermcil.backbones.runtime import TorchRunner
from dermcil.backbones.specs import BackboneSpec
from dermcil.core.errors import UserError

_SKIN_QUANTILE = 0.8  # of the patches' brightness
_LESION_SIGMA = 5 / 16  # of the Gaussian window on the lesion weights, in image sides


def build_rich_runner(build: Callable[[], TorchRunner], backbone: BackboneSpec) -> TorchRunner:
    """Return the runner of `backbone` that `build` returns, with a `RichForward`."""
    runner = build()
    runner.forward = RichForward(runner, backbone)
    return runner


def is_supported(model: Any, backbone: BackboneSpec) -> bool:
    """Return whether `model`, of `backbone`, is a plain vision transformer with a class token."""
    return "std" in backbone.transform and blocks.is_fusable(model) and model.has_class_token


class RichForward:
    """A forward pass that returns `final`, `layers` and `features.RICH_READOUTS`.

    Args:
        runner: A loaded backbone.
        backbone: Its spec.

    Raises:
        UserError: If the model is not a plain vision transformer with a class token.
    """

    def __init__(self, runner: TorchRunner, backbone: BackboneSpec) -> None:
        self._model: Any = runner.model
        if not is_supported(self._model, backbone):
            raise UserError(
                "Rich readouts need a plain vision transformer with a class token, such as clip "
                f"or dinov2-small. Leave @rich out for {backbone.name}."
            )
        self._std = backbone.transform["std"]
        self._pre_logits = backbone.family in ("timm", "hf-hub")

    def __call__(
        self, images: Tensor, patch_tokens: list[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return the readouts, pooled in float32.

        Args:
            images: Normalized images, N × 3 × height × width.
            patch_tokens: Receives each depth's normalized patch tokens, N × patches × width.
        """
        matrix = torch.stack(list(self.compute_pooling_weights(images).values()), 1).flatten(2)
        prefix_count, pooled_tokens, pooled_units = self._model.num_prefix_tokens, [], []
        for x, hidden, hidden_scale in self._iterate_depths(images):
            tokens = functional.layer_norm(x.float(), x.shape[-1:])
            pooled_tokens.append(torch.cat([tokens[:, :1], matrix @ tokens[:, prefix_count:]], 1))
            if patch_tokens is not None:
                patch_tokens.append(tokens[:, prefix_count:])
            units = matrix[:, :1] @ hidden[:, prefix_count:].relu().float()
            pooled_units.append((units * hidden_scale).sqrt())
        tokens, units = torch.stack(pooled_tokens, 1), torch.stack(pooled_units, 1)
        return {
            "final": self._model.forward_head(self._model.norm(x), pre_logits=self._pre_logits),
            "layers": tokens[:, :, :2].flatten(1, 2),
            "lesion": tokens[:, :, 2],
            "hidden": units[:, :, 0],
        }

    def compute_pooling_weights(self, images: Tensor) -> dict[str, Tensor]:
        """Compute the weights of the patches in each mean.

        Args:
            images: Normalized images, N × 3 × height × width.

        Returns:
            N × rows × columns weights that sum to 1, for "mean" and "lesion". The latter weighs a
            patch by how much darker it is than the skin, in a Gaussian window.
        """
        patches = functional.avg_pool2d(images.float(), self._model.patch_embed.patch_size)
        channels = [patches[:, index] * std for index, std in enumerate(self._std)]
        grey = torch.stack(channels).mean(0)  # the brightness, up to a constant
        axes = [(torch.arange(n, device=grey.device) * 2 + 1 - n) / (2 * n) for n in grey.shape[1:]]
        offsets = torch.cartesian_prod(*axes)  # from the centre, in image sides
        shape, grey = grey.shape, grey.flatten(1)
        darkness = (grey.quantile(_SKIN_QUANTILE, 1, keepdim=True) - grey).clamp(min=0)
        window = torch.exp(-offsets.square().sum(1) / (2 * _LESION_SIGMA**2))
        weights = {"mean": torch.ones_like(grey), "lesion": darkness * window + 1e-4}
        return {name: (w / w.sum(1, keepdim=True)).view(shape) for name, w in weights.items()}

    def _iterate_depths(self, images: Tensor) -> Iterator[blocks.BlockOutput]:
        """Yield the results of `blocks.run_block` at each depth that is read out."""
        model = self._model
        x = model.norm_pre(model._pos_embed(model.patch_embed(images)))
        indices = select_block_indices(len(model.blocks))
        for index, block in enumerate(model.blocks):
            x, hidden, hidden_scale = blocks.run_block(block, x)
            if index in indices:
                yield x, hidden, hidden_scale

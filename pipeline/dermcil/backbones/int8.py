"""A transformer's matrix products in 8-bit integers.

An image's class token and its mean token go through each product in float32, and only the other
tokens' differences from that mean are rounded. They are smoothed by channel, as in SmoothQuant,
and scaled by token. The smoothing comes from two synthetic images, never from the user's, so a
vector depends on no other image. Raise `specs.INT8_VERSION` with any change to this arithmetic.
"""

import hashlib

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dermcil.backbones import blocks, onednn
from dermcil.backbones.runtime import TorchRunner
from dermcil.core.errors import UserError

# Without VNNI, x86 sums two products in 16 bits, and 2 × 255 × 63 is what fits.
_WEIGHT_LEVELS = 63
_SMOOTHING_ALPHA = 0.4  # below SmoothQuant's 0.5, since the weights have one bit fewer
_ZERO_POINT = 128  # unsigned inputs: signed ones can select a kernel 1,000 times slower
_HINT = "Use --precision float32."


def quantise_runner(runner: TorchRunner) -> None:
    """Replace the model's blocks with calibrated int8 blocks, in place.

    Args:
        runner: A loaded float32 vision transformer on the CPU.

    Raises:
        UserError: If the processor, the torch build or the architecture does not support int8.
    """
    if not onednn.is_available() or not onednn.probe_operators(Int8Linear, tolerance=0.05):
        raise UserError(f"int8 needs an x86 processor with AVX2 and oneDNN int8 operators. {_HINT}")
    if not blocks.is_fusable(runner.model):
        raise UserError(f"int8 supports plain vision transformers only, such as clip. {_HINT}")
    blocks.fuse_blocks(runner.model, Int8Linear)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # the same sums in the same order, however many cores there are
    try:
        runner([runner.prepare_image(image) for image in _generate_calibration_images()])
    finally:
        torch.set_num_threads(thread_count)
    # Rounding to 8 bits would magnify the last-digit differences between batch sizes.
    runner.forward_batch_size = 1


class Int8Linear(nn.Module):
    """An int8 linear layer with the arguments of `onednn.create_linear`.

    The first call runs in float32 and calibrates the layer.
    """

    def __init__(self, weight: Tensor, bias: Tensor, activation: str) -> None:
        super().__init__()
        self._float_layer = onednn.create_linear(weight, bias)
        self._float_weight: Tensor | None = weight
        self._activate = blocks.IN_PLACE_ACTIVATIONS[activation]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Apply the layer to `x` (images × tokens × channels), and an optional `residual`."""
        centre = x.mean(1, keepdim=True)
        if self._float_weight is None:
            exact = self._float_layer(torch.cat([x[:, :1], centre], 1))
            y = self._multiply_int8(x, centre, exact[:, 1:])
            y[:, 0] = exact[:, 0]
        else:
            y = self._float_layer(x)
            self._quantise_weight((x - centre).flatten(0, 1), self._float_weight)
            self._float_weight = None
        return self._activate(y) if residual is None else y.add_(residual)

    def _quantise_weight(self, rows: Tensor, weight: Tensor) -> None:
        inputs, weights = _compute_channel_ranges(rows), _compute_channel_ranges(weight)
        smoothing = inputs**_SMOOTHING_ALPHA / weights ** (1 - _SMOOTHING_ALPHA)
        self._input_scales = 1 / smoothing
        weight = weight * smoothing
        self._weight_scales = _compute_max_abs(weight, 1) / _WEIGHT_LEVELS
        quantised = weight.div_(self._weight_scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(quantised, [onednn.ROWS, weight.shape[1]])
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)

    def _multiply_int8(self, x: Tensor, centre: Tensor, centre_output: Tensor) -> Tensor:
        x = torch.addcmul(-centre * self._input_scales, x, self._input_scales)
        scales = _compute_max_abs(x, -1).div_(_ZERO_POINT - 1).unsqueeze(-1)
        quantised = x.mul_(1 / scales).add_(_ZERO_POINT + 0.5).to(torch.uint8)  # truncates
        weights = self._packed, self._weight_scales, self._zero_points
        y = torch.ops.onednn.qlinear_pointwise(
            quantised, 1.0, _ZERO_POINT, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(centre_output, y, scales, out=y)


def _compute_max_abs(x: Tensor, dim: int) -> Tensor:
    """Return the largest magnitude along `dim`, clamped above zero for use as a divisor."""
    return torch.maximum(x.amax(dim), -x.amin(dim)).clamp_(min=1e-20)


def _compute_channel_ranges(rows: Tensor) -> Tensor:
    """Return each column's range, clamped so that near-zero channels get a bounded gain."""
    ranges = _compute_max_abs(rows, 0)
    return ranges.clamp(min=0.05 * float(ranges.median()) + 1e-10)


def _generate_calibration_images() -> list[Image.Image]:
    """Draw dark lesions on skin-coloured noise, from a hash so that no library version matters."""
    colours = [((225, 165, 160), (110, 65, 45)), ((170, 125, 100), (60, 45, 55))]
    axis = np.linspace(-1, 1, 256)
    radius = np.hypot(*np.meshgrid(axis, axis))[..., None]
    images = []
    for index, (skin, lesion) in enumerate(colours):
        noise = np.zeros((256, 256, 3))
        for side in (4, 8, 16, 32, 64, 128):
            pixels = hashlib.shake_128(bytes([index, side])).digest(side * side * 3)
            octave = Image.frombytes("RGB", (side, side), pixels)
            noise += (np.asarray(octave.resize((256, 256))) / 255 - 0.5) / side**0.5
        grey = noise.mean(2, keepdims=True)
        inside = np.clip(4 * (0.55 - radius + 2 * grey), 0, 1)
        colour = (inside * lesion + (1 - inside) * skin) * (1 + 0.4 * grey + 0.1 * noise)
        images.append(Image.fromarray(colour.clip(0, 255).astype(np.uint8)))
    return images

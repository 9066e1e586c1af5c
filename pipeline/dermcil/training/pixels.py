"""Images decoded once for training, and normalized, randomly augmented batches of them."""

import math
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision import transforms

from dermcil.core.progress import track_progress
from dermcil.core.transformer_config import MEAN, STD
from dermcil.extraction.extract import UnusableImagesError
from dermcil.imaging.decoding import ImageDecodeError, open_image

MIN_CROP_AREA, MAX_ASPECT_RATIO = 0.4, 4 / 3
COLOR_JITTER = 0.2  # of brightness, contrast and saturation
CHANNEL_JITTER = 0.05
_MAX_GPU_MEMORY_FRACTION = 1 / 16  # of the free memory; the rest is left for activations


def decode_images(paths: Sequence[Path], size: int) -> np.ndarray:
    """Decode images into an anonymous temporary file, which is deleted when the process ends.

    Args:
        paths: Image files.
        size: Side in pixels. As in a checkpoint's transform, the short side is resized to it
            and the center is cropped.

    Returns:
        A read-only uint8 memory map of shape (images, size, size, 3).

    Raises:
        UserError: If any file cannot be decoded. The message lists each one.
    """
    resize = transforms.Resize(size, transforms.InterpolationMode.BICUBIC)
    crop, errors = transforms.CenterCrop(size), {}

    def read_pixels(index: int) -> bytes:
        try:
            return crop(resize(open_image(paths[index].read_bytes()))).tobytes()
        except (ImageDecodeError, OSError) as error:
            errors[index] = str(error)
            return b""

    with tempfile.TemporaryFile() as file, ThreadPoolExecutor(torch.get_num_threads()) as executor:
        images = executor.map(read_pixels, range(len(paths)))
        file.writelines(next(images) for _ in track_progress(paths, "decoding"))
        file.flush()
        if errors:
            raise UnusableImagesError(
                paths, errors, "Repair them, or remove their rows from the manifest."
            )
        return np.memmap(file, np.uint8, "r", shape=(len(paths), size, size, 3))


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` to `device` without waiting for the kernels that are queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class BatchLoader:
    """Builds normalized batches on a device, with no host-device synchronization.

    Args:
        pixels: uint8 images of shape (images, size, size, 3). They are kept in GPU memory if
            they need only a small fraction of it.
        device: Device of the batches.
        mean: Mean of each RGB channel, on a scale from 0 to 1.
        std: Standard deviation of each channel, on the same scale.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        device: torch.device,
        mean: Sequence[float] = MEAN,
        std: Sequence[float] = STD,
    ) -> None:
        self._pixels, self._device = pixels, device
        self._mean, self._std = torch.tensor([mean, std], device=device).view(2, 3, 1, 1)
        free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        fits = pixels.nbytes < _MAX_GPU_MEMORY_FRACTION * free_bytes
        self._device_pixels = torch.tensor(pixels, device=device) if fits else None

    def load_batch(self, indices: np.ndarray, augment: bool = False) -> Tensor:
        """Load one batch.

        Args:
            indices: Indices into `pixels`.
            augment: Whether to apply `augment_images` before normalization.

        Returns:
            A float32 tensor of shape (len(indices), 3, size, size).
        """
        if self._device_pixels is None:
            images = copy_to_device(self._pixels[indices], self._device)
        else:
            images = self._device_pixels[copy_to_device(indices, self._device)]
        images = images.permute(0, 3, 1, 2) / 255
        return ((augment_images(images) if augment else images) - self._mean) / self._std


def augment_images(images: Tensor) -> Tensor:
    """Apply a random crop, rotation, flip and color jitter to each image, in one pass.

    Args:
        images: Values from 0 to 1, of shape (batch, 3, size, size).

    Returns:
        A new tensor of the same shape and range.
    """

    def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
        return images.new_empty(len(images), *shape).uniform_(low, high)

    side = sample_uniform(MIN_CROP_AREA, 1).sqrt()
    stretch = torch.pow(MAX_ASPECT_RATIO, sample_uniform(-0.5, 0.5))
    x_scale, y_scale = side * stretch * sample_uniform(-1, 1).sign(), side / stretch
    angle, shift = sample_uniform(0, 2 * math.pi), sample_uniform(-1, 1, 2) * (1 - side[:, None])
    affine = [x_scale * angle.cos(), -y_scale * angle.sin(), shift[:, 0]]
    affine += [x_scale * angle.sin(), y_scale * angle.cos(), shift[:, 1]]
    grid = functional.affine_grid(torch.stack(affine, 1).view(-1, 2, 3), list(images.shape), False)
    views = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)

    # Saturation, contrast, brightness and channel gains compose into one affine color map.
    jitter = sample_uniform(1 - COLOR_JITTER, 1 + COLOR_JITTER, 3, 1, 1)
    saturation, contrast, brightness = jitter.unbind(1)
    gain = brightness * sample_uniform(1 - CHANNEL_JITTER, 1 + CHANNEL_JITTER, 3, 1)
    color_matrix = saturation * torch.eye(3, device=images.device) + (1 - saturation) / 3
    offset = (1 - contrast) * views.mean((1, 2, 3))[:, None, None]
    jittered = torch.baddbmm(gain * offset, gain * contrast * color_matrix, views.flatten(2))
    return jittered.clamp_(0, 1).view_as(views)

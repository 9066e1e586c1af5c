"""Running a torch model on the CPU, with one worker thread for each core."""

from collections.abc import Callable

import numpy as np
import torch
from PIL.Image import Image

from dermcil.backbones.readout import Forward
from dermcil.backbones.specs import BackboneRunner
from dermcil.core.features import Features, Readouts, name_readouts


class TorchRunner(BackboneRunner):
    """A torch model as its loader built it. `devices.build_runner` optimizes it for the hardware.

    Args:
        model: Module that holds all the weights.
        forward: Maps a batch of transformed images to the embeddings, or to tensors by readout.
        transform: Maps a PIL image to the model's input tensor.

    Attributes:
        forward_batch_size: Images in one forward pass. The activations of more exceed the
            CPU's caches.
    """

    def __init__(
        self, model: torch.nn.Module, forward: Forward, transform: Callable[[Image], torch.Tensor]
    ) -> None:
        self.model = model.eval().requires_grad_(False).float()
        self.forward, self.transform = forward, transform
        self.forward_batch_size = 4
        self._core_count = torch.get_num_threads()

    def start_run(self, batch_count: int) -> int:
        """Divide the cores among workers. Single-threaded ones never wait for each other."""
        worker_count = max(1, min(self._core_count, batch_count))
        torch.set_num_threads(self._core_count // worker_count)
        return worker_count

    def stop_run(self) -> None:
        """Restore torch's thread count."""
        torch.set_num_threads(self._core_count)

    def prepare_image(self, image: Image) -> torch.Tensor:
        """Apply the transform to `image`."""
        return self.transform(image)

    def __call__(self, inputs: list[torch.Tensor]) -> dict[str, np.ndarray]:
        """Embed `inputs` in as many forward passes as needed."""
        chunks = torch.stack(inputs).split(self.forward_batch_size)
        return Features.concatenate([self.run_forward(chunk) for chunk in chunks]).readouts

    def run_forward(self, images: torch.Tensor) -> Features:
        """Run one forward pass and return its readouts as float32 arrays.

        Args:
            images: A batch of transformed images, on the model's device.
        """
        with torch.inference_mode():
            return copy_to_host(self.forward(images))


def copy_to_host(readouts: Readouts[torch.Tensor]) -> Features:
    """Return float32 copies of `readouts`. A view of a class token would keep all tokens alive."""
    tensors = name_readouts(readouts).items()
    return Features.from_readouts({k: v.float().to("cpu", copy=True).numpy() for k, v in tensors})

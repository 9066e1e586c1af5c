"""Running a torch model on every GPU of the machine.

Each worker thread is bound to one GPU. It reads and decodes a batch on its own CUDA stream, and
holds the model's lock only to enqueue the forward pass. Decoding, transfers and the model overlap.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial

import numpy as np
import torch
from PIL.Image import Image, fromarray
from timm.data.transforms import MaybeToTensor
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from dermcil.backbones import blocks, compilation
from dermcil.backbones.runtime import TorchRunner, copy_to_host
from dermcil.backbones.specs import BackboneRunner
from dermcil.core.errors import UserError
from dermcil.core.features import Features, name_readouts

_OUT_OF_MEMORY = (
    "The GPU ran out of memory. Free it, or set CUDA_VISIBLE_DEVICES= to use the CPU, and run "
    "the command again."
)
_STANDARD_STEPS = [transforms.Resize, transforms.CenterCrop, MaybeToTensor, transforms.Normalize]


class Replica:
    """One GPU's copy of the model.

    Args:
        build: Builds the model on the CPU, in float32.
        device: GPU to run on.
        half: Whether to compute in float16. An image that overflows is recomputed in float32.

    Attributes:
        steps: The transform's steps if they are resize, crop, convert and normalize; else None.
            With these steps the model's inputs are uint8, and are normalized on the GPU.
        max_batch_size: Images in one forward pass. It is halved whenever memory runs out.
    """

    def __init__(
        self, build: Callable[[], TorchRunner], device: torch.device, *, half: bool
    ) -> None:
        self.runner, self.device, self._build, self._half = build(), device, build, half
        steps = getattr(self.runner.transform, "transforms", [])
        self.steps = steps if list(map(type, steps)) == _STANDARD_STEPS else None
        self.max_batch_size = GpuRunner.batch_size
        self.decoder_lock = threading.Lock()  # torchcodec does not document thread safety
        self._lock = threading.Lock()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._is_compilation_tried = False
        # Other architectures may need float32 in some layers, so they run under autocast.
        self._half_weights = half and blocks.is_fusable(self.runner.model)
        try:
            model = self.runner.model.to(device)
            if self._half_weights:
                blocks.fuse_blocks(model, blocks.Linear)
                model.half()
            if self.steps:
                statistics = torch.tensor([steps[-1].mean.tolist(), steps[-1].std.tolist()])
                self._mean, self._std = 255 * statistics.to(device)[..., None, None]
        except torch.OutOfMemoryError as error:
            raise UserError(_OUT_OF_MEMORY) from error
        if self._stream:
            torch.cuda.synchronize(device)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Features:
        """Embed prepared images, which may lie on the CPU or on this replica's GPU."""
        batches: list[Features] = []
        remaining = inputs
        while chunk := remaining[: self.max_batch_size]:
            try:
                batches.append(self._run_forward(chunk))
                remaining = remaining[len(chunk) :]
            except torch.OutOfMemoryError as error:
                if len(chunk) == 1:
                    raise UserError(_OUT_OF_MEMORY) from error
                self.max_batch_size = min(self.max_batch_size, len(chunk) // 2)
        features = Features.concatenate(batches)
        if self._half and len(overflowed := np.flatnonzero(~features.find_finite_samples())):
            with self._lock:
                replica = self._float32_replica
            for key, exact in replica([inputs[i] for i in overflowed.tolist()]).items():
                features[key][overflowed] = exact
        return features

    def compile_model(self, pass_count: int, prepare: Callable[[Image], torch.Tensor]) -> None:
        """Compile the float16 blocks, once, if `pass_count` passes repay it.

        Args:
            pass_count: Forward passes that this replica is about to run.
            prepare: Converts an image to an input, for the comparison with the eager blocks.
        """
        model = self.runner.model
        can_compile = self._half_weights and not self._is_compilation_tried
        if can_compile and compilation.is_worth_compiling(model, pass_count):
            self._is_compilation_tried = True
            noise = np.random.default_rng(0).integers(0, 256, (self.max_batch_size, 9, 9, 3), "u1")
            inputs = [prepare(fromarray(pixels)) for pixels in noise]
            self(inputs)  # finds the batch size that fits
            compilation.compile_blocks(model, self.max_batch_size, partial(self, inputs))

    @cached_property
    def _float32_replica(self) -> Replica:
        return Replica(self._build, self.device, half=False)

    def _run_forward(self, inputs: Sequence[torch.Tensor]) -> Features:
        with torch.inference_mode():
            if self._stream is None:  # Apple's backend serves one thread at a time
                with self._lock:
                    return copy_to_host(self._call_model(self._stack_inputs(inputs)))
            images = self._stack_inputs(inputs)
            worker_stream = torch.cuda.current_stream(self.device)
            # One stream runs all passes, so that they share one pool of activation memory.
            with self._lock, torch.cuda.stream(self._stream):
                self._stream.wait_stream(worker_stream)
                readouts = self._call_model(images)
                finished = self._stream.record_event(torch.cuda.Event(blocking=True))
            finished.synchronize()
            return copy_to_host(readouts)

    def _stack_inputs(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        if len({image.device for image in inputs}) > 1:
            inputs = [image.to(self.device) for image in inputs]
        return torch.stack(list(inputs)).to(self.device)

    def _call_model(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        if self.steps:
            images = (images - self._mean) / self._std
        with torch.autocast(self.device.type, torch.half, self._half and not self._half_weights):
            readouts = self.runner.forward(images.half() if self._half_weights else images)
        # A view of a class token would keep all tokens alive.
        return {name: tensor.clone() for name, tensor in name_readouts(readouts).items()}


class GpuRunner(BackboneRunner):
    """A backbone on one or more GPUs.

    Args:
        replicas: One replica for each GPU.
        gpu_decoding: Whether the GPUs decode and resize the JPEG files that they can.

    Attributes:
        first_runner: The model on the first GPU, with its transform.
    """

    batch_size = 128

    def __init__(self, replicas: Sequence[Replica], *, gpu_decoding: bool = False) -> None:
        self._first, self._replicas = replicas[0], replicas
        self.first_runner = replicas[0].runner
        self._replica_cycle = itertools.cycle(replicas)
        self._gpu_decoding = gpu_decoding and self._first.steps is not None
        self._worker = threading.local()

    def start_run(self, batch_count: int) -> int:
        """Use one worker for each core, and one more for each GPU."""
        return self.first_runner.start_run(batch_count) + len(self._replicas)

    def optimize_model(self, pass_count: int) -> None:
        """Compile each replica whose share of `pass_count` repays it. Apple's MPS stays eager."""
        for replica in self._replicas:
            if replica.device.type != "mps":
                replica.compile_model(pass_count // len(self._replicas), self.prepare_image)

    def stop_run(self) -> None:
        """Restore torch's thread count."""
        self.first_runner.stop_run()

    def prepare_image(self, image: Image) -> torch.Tensor:
        """Transform `image` on the CPU, leaving out the steps that run on the GPU."""
        if not self._first.steps:
            return self.first_runner.prepare_image(image)
        resize, crop = self._first.steps[:2]
        return pil_to_tensor(crop(resize(image)))

    def prepare_files(
        self, files: Mapping[str, bytes], errors: dict[str, str], views: Sequence[str]
    ) -> dict[str, list[torch.Tensor]]:
        """Decode plain JPEG files on the GPU, and all others, or any that fail, on the CPU."""
        inputs = self._decode_on_gpu(files, views) if self._gpu_decoding else {}
        remaining = {digest: data for digest, data in files.items() if digest not in inputs}
        return inputs | super().prepare_files(remaining, errors, views)

    def __call__(self, inputs: list[torch.Tensor]) -> dict[str, np.ndarray]:
        """Embed `inputs` on the calling thread's GPU."""
        with self._use_worker_replica() as replica:
            return replica(inputs).readouts

    def _decode_on_gpu(
        self, files: Mapping[str, bytes], views: Sequence[str]
    ) -> dict[str, list[torch.Tensor]]:
        from dermcil.backbones.gpu_inputs import prepare_on_gpu
        from dermcil.imaging import gpu_decoding

        sizes = {
            d: size for d, data in files.items() if (size := gpu_decoding.count_gpu_pixels(data))
        }
        call_size = gpu_decoding.MAX_CALL_PIXELS // max(sizes.values(), default=1)
        inputs: dict[str, list[torch.Tensor]] = {}
        with self._use_worker_replica() as replica:
            assert replica.steps
            resize, crop = replica.steps[:2]
            for digests in itertools.batched(sizes, call_size, strict=False):
                with replica.decoder_lock, suppress(RuntimeError):
                    contents = [files[digest] for digest in digests]
                    images = prepare_on_gpu(contents, views, resize, crop, replica.device)
                    if self._worker.stream:  # the next call may reuse nvJPEG's buffers
                        self._worker.stream.synchronize()
                    inputs |= zip(digests, images, strict=True)
        return inputs

    @contextmanager
    def _use_worker_replica(self) -> Iterator[Replica]:
        """Select the calling thread's GPU and CUDA stream, which its first call assigns."""
        worker = self._worker
        if not hasattr(worker, "replica"):
            worker.replica = next(self._replica_cycle)
            device = worker.replica.device
            worker.stream = (
                torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
            )
        with torch.cuda.stream(worker.stream) if worker.stream else nullcontext():
            yield worker.replica

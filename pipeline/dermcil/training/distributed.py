"""The device and precision of this process, and the process group that torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, distributed

from dermcil.core.errors import UserError


@dataclass(frozen=True)
class DistributedContext:
    """This process's view of a training job.

    Attributes:
        device: Device that this process trains on.
        rank: Index of this process in the group.
        size: Number of processes in the group.
    """

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the only process that writes files and logs."""
        return self.rank == 0

    @cached_property
    def dtype(self) -> torch.dtype:
        """Autocast type: bfloat16 with hardware support, else float16 (GPU) or float32 (CPU)."""
        if self.device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.bfloat16 if is_native else torch.float16
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

    def use_autocast(self) -> AbstractContextManager[object]:
        """Return a context manager that computes in `dtype`."""
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if enabled else None, enabled)

    def broadcast_result[T](self, compute: Callable[[], T]) -> T:
        """Call a function in the main process only.

        Args:
            compute: Returns a picklable value.

        Returns:
            That value, in every process.

        Raises:
            UserError: In every process, if `compute` raises it.
        """
        if self.size == 1:
            return compute()
        try:
            results: list[object] = [compute() if self.is_main else None]
        except UserError as error:
            results = [error]
        distributed.broadcast_object_list(results)
        if isinstance(results[0], UserError):
            raise results[0]
        return results[0]  # type: ignore[return-value]

    def reduce_mean(self, values: Tensor) -> Tensor:
        """Return the mean of `values` over all processes. `values` is overwritten."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def gather_batches(self, batch: Tensor) -> Tensor:
        """Concatenate every process's batch.

        Args:
            batch: This process's tensor. Its gradient is scaled by `size`, so that the mean of
                the processes' gradients equals the gradient of the whole batch.

        Returns:
            All batches along the first dimension, in rank order.
        """
        if self.size == 1:
            return batch
        batches = [torch.empty_like(batch) for _ in range(self.size)]
        distributed.all_gather(batches, batch.detach().contiguous())
        batches[self.rank] = batch.detach() + self.size * (batch - batch.detach())
        return torch.cat(batches)


@contextmanager
def join_process_group() -> Iterator[DistributedContext]:
    """Select a device, and join the process group if torchrun started this process.

    Yields:
        The context of this process.
    """
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()

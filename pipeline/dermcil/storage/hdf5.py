"""Writing an HDF5 file atomically. HDF5 crashes the process after a failed write."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from dermcil.core.files import write_atomically


class _DeferredErrorFile(io.FileIO):
    """A file that hides write errors from HDF5 and defers them to `raise_failure`.

    HDF5 reads back some of what it wrote, so writes after the failure are buffered in memory.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: BaseException | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []

    def write(self, data: Any, /) -> int:
        start = self.tell()
        remaining = view = memoryview(data).cast("B")
        with self._capture_failure():
            while remaining and self.failure is None:
                remaining = remaining[super().write(remaining) :]
        if self.failure is not None:
            self._buffered_writes.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any, /) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, data in self._buffered_writes:
            low, high = max(start, offset), min(start + len(view), offset + len(data))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        with self._capture_failure():
            super().truncate(size)
        return size or 0

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    @contextmanager
    def _capture_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KeyboardInterrupt) as error:
            self.failure = self.failure or error.with_traceback(None)


@contextmanager
def create_file(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Create an HDF5 file that appears only if the block succeeds.

    Args:
        path: File to create or replace.

    Yields:
        The open file, and a function that raises the first write error so far, if any.
    """
    with write_atomically(path) as partial, _DeferredErrorFile(partial) as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file, raw.raise_failure
        finally:
            raw.raise_failure()

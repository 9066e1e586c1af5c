"""Progress reporting. Library code reports counts; the caller decides how to display them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[str, int, int], None]
"""Called with a step's description, its completed item count and its total item count."""

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def use_progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Send this thread's progress reports to `callback` inside the block.

    Args:
        callback: Receiver of the reports. None keeps the enclosing block's receiver.
    """
    with _callback.set(callback or _callback.get()):
        yield


def report_progress(description: str, completed: int, total: int) -> None:
    """Report the state of one step to the active callback, if there is one.

    Args:
        description: Name of the step, such as "hashing".
        completed: Number of finished items. The step ends when it equals `total`.
        total: Number of items in the step.
    """
    if callback := _callback.get():
        callback(description, completed, total)


def track_progress[T](items: Collection[T], description: str) -> Iterator[T]:
    """Iterate over `items` and report progress after each one.

    Args:
        items: Items of one step.
        description: Name of the step.

    Yields:
        Each item, in order.
    """
    report_progress(description, 0, len(items))
    for completed, item in enumerate(items, 1):
        yield item
        report_progress(description, completed, len(items))

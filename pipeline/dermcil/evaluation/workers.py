"""Evaluating methods in several processes. A small network cannot use a second thread."""

import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Collection, Generator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from threadpoolctl import ThreadpoolController, threadpool_limits

from dermcil.core.errors import wrap_errors
from dermcil.scenarios.scenario import Scenario

MAX_WORKING_BYTES = 4 * 2**30  # of all workers together, unless one alone needs more
# A worker's estimated peak memory: its libraries, and a multiple of the caches' float32 vectors
_LIBRARY_BYTES, _VECTOR_COPIES = 600 * 2**20, 6
_WORKER_KILLED = (
    "A worker process was killed, probably because memory ran out. Set OMP_NUM_THREADS=1 to "
    "evaluate one method at a time."
)


def count_threads() -> int:
    """Return the number of BLAS threads, which `OMP_NUM_THREADS` and the CPU affinity limit."""
    libraries = ThreadpoolController().select(user_api="blas").info()
    return min((library["num_threads"] for library in libraries), default=1)


def count_workers(scenario: Scenario) -> int:
    """Return the number of processes that the cores and `MAX_WORKING_BYTES` allow `scenario`."""
    shapes = [cache.get_shape(readout) for cache in scenario.caches for readout in cache.readouts]
    worker_bytes = _LIBRARY_BYTES + _VECTOR_COPIES * 4 * sum(map(math.prod, shapes))
    return max(1, min(count_threads(), MAX_WORKING_BYTES // worker_bytes))


def map_in_processes[T, R](
    function: Callable[[T], R], items: Collection[T], max_worker_count: int
) -> Generator[R]:
    """Yield `function` of each of `items`, in order, with the threads divided among the workers.

    Args:
        function: A picklable function. Its exception stops all workers, and is raised here.
        items: Its arguments.
        max_worker_count: Maximum number of processes. A single worker runs in this process.

    Raises:
        UserError: If a worker is killed.
    """
    if (worker_count := min(max_worker_count, len(items))) < 2:
        yield from map(function, items)
        return
    context, thread_count = multiprocessing.get_context("spawn"), count_threads() // worker_count
    with ProcessPoolExecutor(worker_count, context, _start_worker, (thread_count or 1,)) as pool:
        try:
            with wrap_errors(_WORKER_KILLED, BrokenExecutor):
                yield from pool.map(function, items)
        except BaseException:
            pool.terminate_workers()
            raise


def _start_worker(thread_count: int) -> None:
    """Limit this worker's threads, and leave its termination to its parent."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    threadpool_limits(thread_count)
    for library in ("OMP", "OPENBLAS", "MKL"):  # for those that are not loaded yet
        os.environ[f"{library}_NUM_THREADS"] = str(thread_count)

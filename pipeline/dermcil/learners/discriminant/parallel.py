"""Processing blocks concurrently.

An eigenproblem gains little from more BLAS threads. They also wait for each other thousands of
times, which makes it many times slower while another program uses the same cores.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from threadpoolctl import ThreadpoolController

from dermcil.core.progress import track_progress

MAX_WORKING_BYTES = 400 * 2**20  # of all workers together, unless one alone needs more


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def map_blocks[B, R](
    function: Callable[[B], R], blocks: Sequence[B], working_bytes: int, description: str = ""
) -> list[R]:
    """Return `function` of each of `blocks`, with the current BLAS threads divided among them.

    Args:
        function: Processes one block.
        blocks: The blocks.
        working_bytes: Estimated temporary memory of one call.
        description: Name under which progress is reported. Without it, none is.
    """
    libraries = _find_blas_libraries()
    thread_count = min((library["num_threads"] for library in libraries.info()), default=1)
    worker_count = min(thread_count, len(blocks), MAX_WORKING_BYTES // working_bytes) or 1
    with (
        libraries.limit(limits=thread_count // worker_count),
        ThreadPoolExecutor(worker_count) as executor,
    ):
        results = executor.map(function, blocks, buffersize=worker_count + 1)
        steps = track_progress(blocks, description) if description else blocks
        return [next(results) for _ in steps]

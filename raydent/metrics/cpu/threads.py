"""Plain threads over kernels that release the GIL.

Numba's own pool is avoided: depending on what is installed, it aborts when two threads call it at
once or after a fork, and servers and data loaders do both.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_POINTS_PER_CHUNK = 16_384  # about 1 ms of work, which amortizes a thread's wake-up


def get_thread_count() -> int:
    """The available cores, capped by `OMP_NUM_THREADS` and by `torch.get_num_threads()`."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(setting))
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    return max(1, min(limits))


def run_parallel_loop(
    process_item: Callable[[int], None], count: int, points_per_item: int
) -> None:
    """Call `process_item` on 0 to `count` - 1. `points_per_item` estimates a call's cost."""
    chunk_size = max(1, _POINTS_PER_CHUNK // points_per_item, count // 4096)

    def run_chunk(start: int, chunk_size: int = chunk_size) -> None:
        for index in range(start, min(start + chunk_size, count)):
            process_item(index)

    if count <= chunk_size or (thread_count := get_thread_count()) == 1:
        run_chunk(0, count)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_chunk, range(0, count, chunk_size)))

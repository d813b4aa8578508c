"""Use fewer threads while other processes occupy the cores.

An operation ends when its slowest thread does, so on a busy machine one thread outruns two.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

_INTERVAL_S = 2.0  # Long enough that a passing process does not change the thread count.


def measure_idle_and_own_seconds() -> float:
    """Return the CPU time that was idle on this process's cores, plus the time that it used."""
    process, cores = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cores))
    return sum(cores[index].idle for index in allowed if index < len(cores)) + time.process_time()


@contextmanager
def adapt_thread_count() -> Iterator[Callable[[], None]]:
    """Yield a function that limits torch's threads to the cores that were recently available."""
    max_count = torch.get_num_threads()
    start_time, start_seconds = time.monotonic(), measure_idle_and_own_seconds()

    def update_thread_count() -> None:
        nonlocal start_time, start_seconds
        if (elapsed_s := time.monotonic() - start_time) >= _INTERVAL_S:
            seconds = measure_idle_and_own_seconds()
            available_count = round((seconds - start_seconds) / elapsed_s)
            torch.set_num_threads(min(max(available_count, 1), max_count))
            start_time, start_seconds = start_time + elapsed_s, seconds

    try:
        yield update_thread_count
    finally:
        torch.set_num_threads(max_count)

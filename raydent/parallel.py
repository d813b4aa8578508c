"""Map a function over many inputs in worker processes, preserving their order."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

_MIN_ITEMS_PER_PROCESS = 150  # At about 10 ms each, this many amortize a process's start-up.


class MapFunction(Protocol):
    """The signature of `parallel_map`, which other kinds of workers share."""

    def __call__[T, R](
        self, function: Callable[[T], R], items: Sequence[T], expected_item_count: int = 0
    ) -> Iterator[R]: ...


# Starts workers that can read the given input files.
type WorkerPoolFactory = Callable[[Sequence[Any]], AbstractContextManager[MapFunction]]


def open_process_pool(files: Sequence[Any]) -> AbstractContextManager[MapFunction]:
    """The `WorkerPoolFactory` of this machine's processes, which can read any of `files`."""
    return nullcontext(parallel_map)


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], expected_item_count: int = 0
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in worker processes if there are enough.

    `expected_item_count` is the total for this and later calls, which reuse the processes.
    """
    process_count = 1 + max(len(items), expected_item_count) // _MIN_ITEMS_PER_PROCESS
    if process_count == 1:
        return map(function, items)
    import joblib

    # joblib restarts a worker whose memory has grown, as on a large scan, and loses no work.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    executor = joblib.Parallel(
        n_jobs=min(process_count, joblib.cpu_count()),
        return_as="generator",
        max_nbytes=None,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
    )
    return executor(joblib.delayed(function)(item) for item in items)


def _exit_with_parent(parent_pid: int) -> None:
    """Make this worker exit once its parent is killed. joblib's would stay for five minutes."""

    if os.name != "posix":  # Only POSIX gives an orphan a new parent.
        return

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()

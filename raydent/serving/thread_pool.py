"""A thread pool for mesh processing, which would otherwise block the event loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


class MonitoredThreadPool:
    """A thread pool that records the start time of each running task."""

    def __init__(self) -> None:
        # The second thread adds no throughput: it prevents head-of-line blocking by a large jaw.
        self._pool = ThreadPoolExecutor(2, "mesh")
        self._start_times: dict[int, float] = {}

    async def run_task[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, called on a pool thread."""

        def call_with_timing() -> T:
            self._start_times[threading.get_ident()] = time.monotonic()
            try:
                return function(*arguments)
            finally:
                del self._start_times[threading.get_ident()]

        return await asyncio.wrap_future(self._pool.submit(call_with_timing))

    @property
    def oldest_task_age_s(self) -> float:
        """The elapsed time of the oldest running task; 0 if there is none."""
        now = time.monotonic()
        return now - min(self._start_times.copy().values(), default=now)

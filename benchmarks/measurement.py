"""Time and memory of calls and commands, and the rows in which speed.py prints them."""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """The median wall time of `repeat_count` calls, after one warm-up call."""
    times = []
    for _ in range(repeat_count + 1):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def measure_call(function: Callable[[], object], repeat_count: int = 5) -> Measurement:
    """Time `function` in this process. The memory is the tracemalloc peak of one call."""
    time_s = measure_seconds(function, repeat_count)
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Measurement(time_s, peak / 1e6)


def measure_process_tree_mb(parent: psutil.Process) -> float:
    """The resident memory of `parent` and its descendants. Shared libraries count once."""
    memory_infos = []
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                memory_infos.append(process.memory_info())
    return (
        sum(info.rss - info.shared for info in memory_infos)
        + max((info.shared for info in memory_infos), default=0)
    ) / 1e6


def measure_python(*arguments: object, allow_rejected_scans: bool = False) -> Measurement:
    """Run Python with `arguments`, sampling the memory of its process tree.

    Exits if it fails, unless `allow_rejected_scans` is set and it translated some scans.
    """
    with tempfile.TemporaryFile() as output_file:
        start, peak_mb = time.perf_counter(), 0.0
        child = psutil.Popen(
            [sys.executable, *map(str, arguments)], stdout=output_file, stderr=output_file
        )
        with ThreadPoolExecutor() as pool:
            end_time = pool.submit(lambda: (child.communicate(), time.perf_counter())[1])
            while not wait([end_time], 0.1).done:
                peak_mb = max(peak_mb, measure_process_tree_mb(child))
        output_file.seek(0)
        text = output_file.read().decode()
    if child.returncode and not (allow_rejected_scans and "Translated" in text):
        raise SystemExit(f"{arguments} failed:\n{text}")
    return Measurement(end_time.result() - start, peak_mb)


def measure_command(*arguments: object, allow_rejected_scans: bool = False) -> Measurement:
    """`measure_python` for `raydent ARGUMENTS`."""
    return measure_python("-m", "raydent", *arguments, allow_rejected_scans=allow_rejected_scans)


def print_comparison(name: str, raydent_s: float, baseline: str, baseline_s: float) -> None:
    """Print both times and the speedup over `baseline`."""
    speedup = baseline_s / raydent_s
    line = f"{name:44}{raydent_s:9.4f} s   {baseline:36}{baseline_s:9.4f} s {speedup:8.2f}x"
    print(line, flush=True)


class ScalingTable:
    """Rows that compare each size of a feature with the size before it."""

    def __init__(self) -> None:
        self._previous_rows: dict[str, tuple[int, float, float]] = {}

    def add_row(self, feature: str, size: int, measurement: Measurement) -> None:
        """Print `measurement`, and its ratio to the previous row of `feature`."""
        name = f"{feature}, {size:,}"
        line = f"{name:44}{measurement.seconds:9.3f} s {measurement.peak_mb:7.0f} MB"
        if feature in self._previous_rows:
            growth = np.divide((size, *measurement), self._previous_rows[feature])
            line += "   {:3.0f}x the input: {:4.1f}x the time, {:4.1f}x the memory".format(*growth)
        print(line, flush=True)
        self._previous_rows[feature] = (size, *measurement)

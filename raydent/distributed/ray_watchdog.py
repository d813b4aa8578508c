"""Kill a local Ray's processes and remove its directory when the driver exits, even on SIGKILL.

Ray's two agents otherwise outlive the driver while they retry the dead GCS, and Ray never removes
its logs and spilled objects. This file also runs as a script, so it imports nothing from raydent.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Every process of one local Ray inherits this variable, whose value is unique to that Ray.
DIRECTORY_VARIABLE = "RAY_TMPDIR"


def get_ray_environment(directory: Path) -> dict[str, str]:
    """Return the variables to start Ray with, so that `clean_up_ray(directory)` finds all of it."""
    return {
        DIRECTORY_VARIABLE: str(directory),
        "TMPDIR": str(directory),  # For the temporary files of a worker that is killed.
        "SPT_NOENV": "1",  # Otherwise a new process title overwrites the process's environment.
    }


@contextmanager
def run_watchdog(directory: Path) -> Iterator[None]:
    """Call `clean_up_ray(directory)` in a subprocess when the block ends or this process dies."""
    watchdog = subprocess.Popen(
        [sys.executable, "-P", __file__, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        # Signals to the driver's process group must not reach the watchdog.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    try:
        yield
    finally:
        # Send a byte: a forked child that inherited the pipe would delay the end-of-file.
        watchdog.communicate(b"\n")


def clean_up_ray(directory: Path) -> None:
    """Kill the processes of the Ray that was started in `directory`, then remove `directory`."""
    # Repeat, because a process may start another between the scan and the kill.
    while processes := _find_ray_processes(directory):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)
    shutil.rmtree(directory, ignore_errors=True)


def _find_ray_processes(directory: Path) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"], ad_value={})
        if process.info["environ"].get(DIRECTORY_VARIABLE) == str(directory)
    ]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process.
    os.read(sys.stdin.fileno(), 1)
    clean_up_ray(Path(sys.argv[1]))

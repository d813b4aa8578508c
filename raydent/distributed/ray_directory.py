"""The private, temporary directory of a local Ray: sockets, logs and spilled objects."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from raydent.directories import is_private_directory
from raydent.distributed.ray_watchdog import DIRECTORY_VARIABLE, clean_up_ray, run_watchdog

_PREFIX = "raydent-"
_LOCK_NAME = "driver.lock"
_MAX_SOCKET_PATH_BYTES = 103 if sys.platform == "darwin" else 107
_LONGEST_SOCKET_PATH = (
    f"{_PREFIX}12345678/ray/session_2000-01-01_00-00-00_000000_1234567/sockets/plasma_store"
)


@contextmanager
def create_ray_directory() -> Iterator[Path]:
    """Yield a new directory of mode 0700 to use as RAY_TMPDIR.

    Ray makes its own directories world-writable, so they need a private parent. The directory and
    the Ray started in it are removed when the block ends or this process dies. If the watchdog
    dies too, as in a power failure, the next call removes them.
    """
    parent_directory = _select_parent_directory()
    parent_directory.mkdir(parents=True, exist_ok=True)
    _remove_stale_directories(parent_directory)
    directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent_directory))
    with run_watchdog(directory), FileLock(directory / _LOCK_NAME):
        yield directory


def _select_parent_directory() -> Path:
    """Return RAY_TMPDIR or the temporary directory, or /tmp if Ray's sockets do not fit there."""
    directory = Path(os.environ.get(DIRECTORY_VARIABLE) or tempfile.gettempdir()).absolute()
    is_too_long = len(os.fsencode(directory / _LONGEST_SOCKET_PATH)) > _MAX_SOCKET_PATH_BYTES
    return Path("/tmp") if is_too_long and sys.platform != "win32" else directory


def _remove_stale_directories(parent_directory: Path) -> None:
    # Ray creates `ray` after the driver has acquired the lock, so a new directory is never stale.
    for path in parent_directory.glob(f"{_PREFIX}????????/ray"):
        lock_path = path.with_name(_LOCK_NAME)
        if is_private_directory(path.parent) and lock_path.exists():
            with suppress(OSError):  # Includes the TimeoutError of a lock that is held.
                with FileLock(lock_path, timeout=0):
                    pass
                clean_up_ray(path.parent)

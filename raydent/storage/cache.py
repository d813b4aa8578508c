"""Private local copies of remote datasets and models."""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from raydent.directories import select_cache_directory
from raydent.records import compute_digest

# A caller reads its copy lazily, so the reader lock is held until the process exits.
_reader_locks: dict[Path, BaseFileLock] = {}


def get_cache_directory() -> Path:
    """Return the cache's root, which only the user can access: datasets are patient data."""
    root = select_cache_directory()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def get_cached_directory(origin: str, version: str, download: Callable[[Path], None]) -> Path:
    """Return the local copy of `version` of `origin`, calling `download(directory)` on a miss.

    Other versions of `origin` are deleted, except those that a running process has requested.
    """
    origin_directory = get_cache_directory() / compute_digest(origin)
    directory = origin_directory / compute_digest(version)
    with FileLock(origin_directory.with_suffix(".lock")):
        origin_directory.mkdir(exist_ok=True)
        if directory not in _reader_locks:
            lock = FileLock(f"{directory}.{uuid.uuid4().hex}.reader", thread_local=False)
            lock.acquire()
            _reader_locks[directory] = lock
        _prune_unused_versions(origin_directory, directory)
        if not directory.exists():
            partial_directory = origin_directory / "partial"
            partial_directory.mkdir()
            try:
                download(partial_directory)
                partial_directory.rename(directory)
            finally:
                shutil.rmtree(partial_directory, ignore_errors=True)
    return directory


def _prune_unused_versions(origin_directory: Path, current: Path) -> None:
    used_names = {current.name}
    for path in origin_directory.glob("*.reader"):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            used_names.add(path.name.partition(".")[0])
        else:
            path.unlink(missing_ok=True)
    for path in origin_directory.iterdir():
        if path.is_dir() and path.name not in used_names:
            # The rename comes first, so that a kill cannot leave a partial copy under a valid name.
            shutil.rmtree(path.rename(path.with_name(uuid.uuid4().hex)), ignore_errors=True)

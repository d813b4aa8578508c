"""Exclusive access to a directory or an S3 prefix. A process that dies releases it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from raydent.atomic_write import remove_temporary_files
from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.lease import acquire_lease
from raydent.storage.s3 import LOCK_NAME


def acquire_lock(
    store: Store, message: str, *, wait: bool = False, mode: int = 0o777
) -> AbstractContextManager[Store]:
    """Lock `store`, and yield the handle through which to modify it.

    Raises `RaydentError(message)` if another process holds the lock. With `wait`, a local lock
    prints `message` and blocks instead. A new local directory gets `mode`.
    On S3, writes through the handle fail once the lease is lost.
    """
    if isinstance(store, LocalBlobStore):
        return _acquire_file_lock(store, message, wait, mode)
    return acquire_lease(store, message)


@contextmanager
def _acquire_file_lock(
    store: LocalBlobStore, message: str, wait: bool, mode: int
) -> Iterator[LocalBlobStore]:
    store.path.mkdir(mode, parents=True, exist_ok=True)
    lock = FileLock(store.path / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise RaydentError(message) from None
        print_message(message)
        lock.acquire()
    try:
        remove_temporary_files(store.path)
        yield store
    finally:
        with suppress(OSError):  # filelock retries if it has locked an unlinked file.
            store.remove_blob(LOCK_NAME)
        lock.release()
        with suppress(OSError):  # Succeeds only if the directory is empty.
            store.path.rmdir()

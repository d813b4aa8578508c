"""A lock on an S3 prefix: an object that its owner keeps rewriting with conditional writes."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from raydent.errors import RaydentError
from raydent.storage.s3 import LOCK_NAME, S3BlobStore

RENEWAL_INTERVAL_S = 3.0
# In renewal intervals. The owner stops trusting its lease before another process may take it.
_VALID_INTERVALS, _EXPIRY_INTERVALS = 2, 3


class Lease:
    """An expiring lock on `prefix`, held while its owner renews it."""

    def __init__(self, prefix: S3BlobStore) -> None:
        self._prefix = prefix
        self._owner_id = uuid.uuid4().bytes
        self._version: str | None = None
        self._valid_until = 0.0
        self._is_lost = False
        self._mutex = threading.Lock()

    def try_acquire(self) -> bool:
        """Take the lease if it is free, or if its object stays unchanged until it expires."""
        if observed := self._prefix.read_with_version(LOCK_NAME):
            time.sleep(_EXPIRY_INTERVALS * RENEWAL_INTERVAL_S)
            self._version = observed[1] if self._prefix.is_occupied(LOCK_NAME) else None
        return self.try_renew()

    def try_renew(self) -> bool:
        """Rewrite the lease object. Return False if another process has taken it.

        Raises `RaydentError` if S3 does not respond; the lease may then still be held.
        """
        with self._mutex:
            while not self._is_lost:
                start_time = time.time()  # Unlike the monotonic clock, it counts suspended time.
                content = self._owner_id + uuid.uuid4().bytes
                if version := self._prefix.compare_and_swap(LOCK_NAME, self._version, content):
                    self._version = version
                    self._valid_until = start_time + _VALID_INTERVALS * RENEWAL_INTERVAL_S
                    return True
                # An earlier write may have succeeded although its response was lost.
                current = self._prefix.read_with_version(LOCK_NAME)
                if current and current[0].startswith(self._owner_id):
                    self._version = current[1]
                else:
                    self._is_lost = True
            return False

    def verify(self) -> None:
        """Raise `RaydentError` unless this process still holds the lease."""
        if self._is_lost or (time.time() > self._valid_until and not self.try_renew()):
            raise RaydentError(f"{self._prefix}: stopped because another process took its lock")


@contextmanager
def acquire_lease(prefix: S3BlobStore, message: str) -> Iterator[S3BlobStore]:
    """Yield `prefix` with its writes fenced by a lease, or raise `RaydentError(message)`."""
    lease = Lease(prefix)
    if not lease.try_acquire():
        raise RaydentError(message)
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(RENEWAL_INTERVAL_S):
            with suppress(RaydentError):
                lease.try_renew()

    renewal_thread = threading.Thread(target=renew_until_released, daemon=True)
    renewal_thread.start()
    try:
        yield replace(prefix, verify_lease=lease.verify)
    finally:
        released.set()
        renewal_thread.join()
        with suppress(RaydentError):  # An unreleased lease expires.
            if lease.try_renew():
                prefix.remove_blob(LOCK_NAME)

"""Errors that a user can act on. The command line prints them as one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class RaydentError(ValueError):
    """An invalid file, option or setting. The message names it and the cause."""


class ScanError(RaydentError):
    """One scan cannot be used. The message gives the cause; the caller adds the scan's name."""


class PluginError(RaydentError):
    """A network that a flag or a file names is not installed, or its package cannot be loaded."""


class StorageError(RaydentError):
    """S3 failed or refused a request. This ends a batch, because no scan is at fault."""


def format_error_cause(error: BaseException) -> str:
    """Return the message of `error` as one line of at most 300 characters."""
    return " ".join(str(error).split())[:300]


@contextmanager
def convert_to_scan_error() -> Iterator[None]:
    """Convert all but `StorageError` to `ScanError`, so that one scan does not end a job."""
    try:
        yield
    except ScanError, StorageError:
        raise
    except MemoryError:
        raise ScanError("needs more memory than is available") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {format_error_cause(error)}"
        raise ScanError(f"could not be processed ({cause})") from error

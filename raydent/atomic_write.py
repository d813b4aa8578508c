"""Atomic writes of raydent's private state. Users' outputs go through `raydent.storage.output`."""

import os
import uuid
from pathlib import Path


def _make_temporary_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".raydent-{uuid.uuid4().hex}")


def write_file(path: Path, content: bytes | str, durable: bool = False) -> None:
    """Atomically replace `path` with `content`. Text is encoded as UTF-8.

    With `durable`, the file is fsynced before the rename, so a power failure leaves one complete
    version.
    """
    temporary_path = _make_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path) -> None:
    """Delete what killed calls of `write_file` left in `directory`, which the caller has locked."""
    for path in directory.glob(".raydent-" + "[0-9a-f]" * 32):
        path.unlink()

"""Stores of named blobs with atomic writes."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from raydent.atomic_write import write_file
from raydent.errors import RaydentError
from raydent.records import compute_file_checksum
from raydent.storage.permissions import create_directories
from raydent.storage.s3 import S3BlobStore

Location = str | os.PathLike[str]  # A path, or s3://bucket/prefix.

# `Path` collapses a URI's two slashes to one. A one-letter scheme would be a Windows drive.
_URI = re.compile(r"([a-z][a-z0-9+]+)://(.*)|(s3):/(.*)", re.IGNORECASE | re.DOTALL)


class BlobStore(Protocol):
    """The operations that checkpoints and caches need. Names are relative POSIX paths."""

    def read_blob(self, name: str) -> bytes | None:
        """Return the content of `name`, or None if it does not exist."""

    def write_blob(self, name: str, content: bytes) -> None:
        """Create or replace `name` atomically."""

    def remove_blob(self, name: str) -> None:
        """Delete `name` if it exists."""


@dataclass(frozen=True)
class LocalBlobStore:
    """A `BlobStore` in the directory `path`."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def get_sibling(self, name: str) -> LocalBlobStore:
        """Return the store called `name` in the parent directory."""
        return LocalBlobStore(self.path.parent / name)

    def read_blob(self, name: str) -> bytes | None:
        """Return the content of `name`, or None if it does not exist."""
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def write_blob(self, name: str, content: bytes) -> None:
        """Create or replace `name` atomically, after an fsync of `content`."""
        write_file(self.path / name, content, durable=True)

    def remove_blob(self, name: str) -> None:
        """Delete `name` if it exists."""
        (self.path / name).unlink(missing_ok=True)

    def remove_all_blobs(self) -> None:
        """Delete the directory recursively, ignoring errors."""
        shutil.rmtree(self.path, ignore_errors=True)

    def get_child(self, name: str) -> LocalBlobStore:
        """Return the store in the subdirectory `name`."""
        return LocalBlobStore(self.path / name)

    def find_names(self, pattern: str) -> list[str]:
        """Return the relative names that match the glob `pattern`."""
        return [path.relative_to(self.path).as_posix() for path in self.path.glob(pattern)]

    def is_occupied(self, name: str) -> bool:
        """Return whether anything exists at `name`, or prevents a file from being created there."""
        return os.path.lexists(self.path / name) or self._has_blocked_parent(name)

    def compute_checksum(self, name: str) -> str | None:
        """Return the SHA-256 of `name`, or None unless it is a readable regular file."""
        path = self.path / name
        if path.is_file(follow_symlinks=False) and not self._has_blocked_parent(name):
            with suppress(PermissionError):
                return compute_file_checksum(path)
        return None

    def move_blob(self, source: str, destination: str) -> None:
        """Rename a file. Directories that it needs are accessible to those who can read it."""
        mode = (self.path / source).stat().st_mode
        create_directories((self.path / destination).parent, mode & 0o777 | (mode & 0o444) >> 2)
        (self.path / source).replace(self.path / destination)

    def append_to_blob(self, name: str, content: bytes) -> None:
        """Append `content` to `name`, creating it if necessary. This is not atomic."""
        with (self.path / name).open("ab") as file:
            file.write(content)

    def _has_blocked_parent(self, name: str) -> bool:
        parents = (self.path / parent for parent in Path(name).parents[:-1])
        return any(os.path.lexists(p) and not p.is_dir(follow_symlinks=False) for p in parents)


type Store = LocalBlobStore | S3BlobStore


def is_remote(location: Location) -> bool:
    """Return whether `location` is a URI rather than a local path."""
    return _URI.match(os.fspath(location)) is not None


def open_blob_store(location: Location | Store) -> Store:
    """Return the store at `location`. Raises `RaydentError` for a URI that is not an S3 prefix."""
    if isinstance(location, LocalBlobStore | S3BlobStore):
        return location
    if not is_remote(location):
        return LocalBlobStore(Path(location).resolve())
    bucket, key = parse_s3_uri(location)
    if not key:
        raise RaydentError(f"{location}: expected a directory or s3://bucket/prefix")
    return S3BlobStore(bucket, key)


def parse_s3_uri(location: Location) -> tuple[str, str]:
    """Return the bucket and the key, which may be empty. Raises `RaydentError` if it is not S3."""
    uri = _URI.match(text := os.fspath(location))
    scheme, bucket_and_key = (
        (part for part in uri.groups() if part is not None) if uri else ("", "")
    )
    if scheme.lower() != "s3":
        raise RaydentError(f"{location}: expected a directory or s3://bucket/prefix")
    if text.encode(errors="replace").decode() != text:
        raise RaydentError(f"{location}: an S3 URI must be valid UTF-8")
    bucket, _, key = bucket_and_key.strip("/").partition("/")
    return bucket, key

"""Validate a scan file's name and size, and dispatch to the parser for its suffix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.labels import MAX_LABEL_BYTES, parse_labels
from raydent.geometry.mesh_io.obj import parse_obj
from raydent.geometry.mesh_io.off import parse_off
from raydent.geometry.mesh_io.ply import parse_ply
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.stl import parse_stl
from raydent.geometry.mesh_io.vtp import parse_vtp
from raydent.geometry.mesh_io.xyz import parse_xyz

_PARSERS = {
    ".stl": parse_stl,
    ".ply": parse_ply,
    ".obj": parse_obj,
    ".off": parse_off,
    ".xyz": parse_xyz,
    ".vtp": parse_vtp,
}
SCAN_SUFFIXES = tuple(_PARSERS)
# Formats with a vertex order that a label file can refer to.
INDEXED_SUFFIXES = (".obj", ".ply", ".off")

# A full-resolution jaw is about 20 MB as binary STL, and 100 MB as text STL.
MAX_SCAN_BYTES = 256_000_000

_SIGNATURES = {b"ply": ".ply", b"solid": ".stl", b"OFF": ".off", b"PK\x03\x04": ".zip"}


def read_scan(path: Path) -> ScanFile:
    """Read the scan at `path`, with its label file if any. Raises `ScanError` on any failure."""
    data, labels = read_scan_bytes(path)
    return parse_scan(data, path.name, labels)


def read_scan_bytes(path: Path) -> tuple[bytes, bytes | None]:
    """Return the content of the scan at `path` and of its label file. Raises `ScanError`."""
    with convert_read_errors():
        size = path.stat().st_size
        if not path.is_file():
            raise ScanError("is not a file")
        validate_suffix_and_size(path.name, size)
        data = path.read_bytes()
        if label_path := find_label_file(path):
            with label_path.open("rb") as file:
                return data, file.read(MAX_LABEL_BYTES + 1)
        return data, None


@contextmanager
def convert_read_errors() -> Iterator[None]:
    """Convert an `OSError` to the `ScanError` of a file that cannot be read."""
    try:
        yield
    except FileNotFoundError:
        raise ScanError("is missing: no such file") from None
    except OSError as error:
        raise ScanError(f"cannot be read: {error.strerror}") from None


def find_label_file(path: Path) -> Path | None:
    """Return the path of the Teeth3DS JSON file for the scan at `path`, if it exists."""
    if path.suffix.lower() not in INDEXED_SUFFIXES:
        return None
    label_path = path.with_suffix(".json")
    # Unlike Path.is_file, this does not raise on a name that is too long.
    return label_path if os.path.isfile(label_path) else None  # noqa: PTH113


def can_have_labels(path: Path) -> bool:
    """Return whether the scan at `path` could be a labeled jaw, without reading it."""
    return path.suffix.lower() == ".vtp" or find_label_file(path) is not None


def parse_scan(data: bytes, name: str, labels: bytes | None = None) -> ScanFile:
    """Parse `data` in the format that the suffix of `name` gives, or raise `ScanError`.

    `labels` is the content of a Teeth3DS JSON file.
    """
    file = _dispatch_parser(data, name)
    parsed_labels = None if labels is None else parse_labels(labels, len(file.surface.vertices))
    return replace(file, labels=parsed_labels or file.labels)


def _dispatch_parser(data: bytes, name: str) -> ScanFile:
    suffix = validate_suffix_and_size(name, len(data))
    try:
        # Casting a corrupt file's NaNs warns; `Surface.from_arrays` then raises for them.
        with np.errstate(invalid="ignore", over="ignore"):
            return replace(_PARSERS[suffix](data), suffix=suffix)
    except ScanError:
        # Check signatures only after a failure: a valid binary STL may begin with any text.
        for signature, detected_suffix in _SIGNATURES.items():
            if detected_suffix != suffix and data.startswith(signature):
                raise ScanError(
                    f"is named {suffix} but looks like a {detected_suffix} file"
                ) from None
        raise


def validate_suffix_and_size(name: str, size_bytes: int) -> str:
    """Return the suffix of `name` in lower case. Raises `ScanError` if either is invalid."""
    suffix = PurePath(name).suffix.lower()
    if suffix not in SCAN_SUFFIXES:
        raise ScanError(f"is not a scan format: the name must end in {', '.join(SCAN_SUFFIXES)}")
    if size_bytes == 0:
        raise ScanError("is empty: it has 0 bytes")
    if size_bytes > MAX_SCAN_BYTES:
        raise ScanError(
            f"is too large: {size_bytes:,} bytes; the limit is {MAX_SCAN_BYTES // 10**6} MB"
        )
    return suffix

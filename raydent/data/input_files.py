"""Scans, label files and manifests, on a disk or on S3."""

from contextlib import suppress
from pathlib import Path

from raydent.errors import RaydentError
from raydent.geometry.mesh_io import ScanFile, can_have_labels, find_label_file, parse_scan
from raydent.geometry.mesh_io.labels import validate_label_size
from raydent.geometry.mesh_io.loader import (
    INDEXED_SUFFIXES,
    MAX_SCAN_BYTES,
    convert_read_errors,
    read_scan_bytes,
    validate_suffix_and_size,
)
from raydent.records import compute_file_checksum
from raydent.storage import Location, is_remote
from raydent.storage.s3_input import S3Directory, S3File, open_s3_input

type InputFile = Path | S3File
type InputDirectory = Path | S3Directory
type ScanContent = tuple[bytes, bytes | None]  # A scan, and its label file if it has one.


def open_input(location: Location) -> Path | S3File | S3Directory:
    """Return the local path `location`, or list what is at an S3 URI. Raises `RaydentError`."""
    return open_s3_input(location) if is_remote(location) else Path(location)


def open_input_directory(location: Location) -> InputDirectory:
    """Return the directory or S3 prefix `location`. Raises `RaydentError` if there is none."""
    directory = open_input(location)
    if isinstance(directory, Path) and directory.is_dir():
        return directory
    if isinstance(directory, S3Directory) and directory.versions:
        return directory
    cause = "no such directory" if isinstance(directory, Path) else "no objects under this prefix"
    raise RaydentError(f"{location}: {cause}")


def open_input_file(location: Location) -> InputFile:
    """Return the file or object `location`, which may be missing."""
    file = open_input(location)
    return S3File(file.bucket, file.prefix.rstrip("/")) if isinstance(file, S3Directory) else file


def find_labels(scan: InputFile) -> InputFile | None:
    """Return the Teeth3DS JSON file of `scan`, if it exists."""
    if isinstance(scan, Path):
        return find_label_file(scan)
    return scan.sidecar if scan.suffix.lower() in INDEXED_SUFFIXES else None


def can_be_jaw(scan: InputFile) -> bool:
    """Return whether `scan` could be a labeled jaw, without reading it."""
    if isinstance(scan, Path):
        return can_have_labels(scan)
    return scan.suffix.lower() == ".vtp" or find_labels(scan) is not None


def get_file_size(file: InputFile) -> int:
    """Return the size of `file` in bytes, or 0 if it is missing."""
    if isinstance(file, S3File):
        return file.version.size if file.version else 0
    with suppress(OSError):
        return file.stat().st_size
    return 0


def compute_content_id(file: InputFile) -> str | None:
    """Return a text that changes with the content of `file`, or None if it cannot be read.

    That is a local file's SHA-256, and an object's ETag, which needs no download.
    """
    if isinstance(file, S3File):
        return file.version.etag if file.version else None
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_SCAN_BYTES:
            return compute_file_checksum(file)
    return None


def read_scan_content(scan: InputFile) -> ScanContent:
    """Read `scan` and its label file. Raises `ScanError`, or `StorageError` if S3 fails."""
    if isinstance(scan, Path):
        return read_scan_bytes(scan)
    if scan.is_file():
        validate_suffix_and_size(scan.name, get_file_size(scan))
    if labels := find_labels(scan):
        validate_label_size(get_file_size(labels))
    with convert_read_errors():
        return scan.read_bytes(), labels.read_bytes() if labels else None


def read_input_scan(scan: InputFile) -> ScanFile:
    """Read and parse `scan`, with its labels. Raises as `read_scan_content` does."""
    data, labels = read_scan_content(scan)
    return parse_scan(data, scan.name, labels)

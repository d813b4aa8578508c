"""Expand the SCAN arguments of `translate` into files and the names of their outputs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from raydent.data.input_files import InputDirectory, InputFile
from raydent.errors import RaydentError
from raydent.geometry.mesh_io import SCAN_SUFFIXES
from raydent.storage import Location, open_blob_store
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.s3 import S3BlobStore
from raydent.storage.s3_input import S3Directory

_DOT_SEGMENTS = {".", ".."}


@dataclass(frozen=True)
class ScanInput:
    """An input file and the name of its output."""

    path: InputFile
    output_name: str  # Relative to the output directory, with forward slashes.


def find_scans(
    arguments: Sequence[InputFile | InputDirectory], output_location: Location
) -> list[ScanInput]:
    """Return each file in `arguments`, and each scan at any depth in their directories.

    An output has its scan's name. Scans of one directory tree that share a name keep their
    relative paths. Raises `RaydentError` for a directory that holds no scan.
    """
    output = open_blob_store(output_location)
    scans: dict[InputFile, ScanInput] = {}
    for argument in arguments:
        for path, name in _expand_argument(argument, output):
            identity = path.parent.resolve() / path.name if isinstance(path, Path) else path
            is_key = isinstance(output, S3BlobStore)
            scans[identity] = ScanInput(path, _format_key(name) if is_key else name)
    return list(scans.values())


def _format_key(name: str) -> str:
    """Write each byte of `name` that is not UTF-8 as %NN, because a key must be UTF-8."""
    return re.sub("[\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def _expand_argument(
    argument: InputFile | InputDirectory, output: Store
) -> Iterator[tuple[InputFile, str]]:
    """Yield the scans of `argument`, each with the name of its output."""
    if isinstance(argument, S3Directory):
        names = list(_walk_prefix(argument, output))
    elif isinstance(argument, Path) and argument.is_dir():
        names = [
            path.relative_to(argument).as_posix() for path in _walk_directory(argument, output)
        ]
    else:
        yield argument, argument.name
        return
    if not names:
        raise RaydentError(f"{argument}: holds no scans ({', '.join(SCAN_SUFFIXES)})")
    paths = sorted(name.split("/") for name in names)
    name_counts = Counter(parts[-1].casefold() for parts in paths)
    for parts in paths:
        # A key may have empty segments, which are dropped, or dot segments, which are kept so that
        # the name is rejected.
        keeps_path = name_counts[parts[-1].casefold()] > 1 or _DOT_SEGMENTS.intersection(parts)
        yield argument / "/".join(parts), "/".join(filter(None, parts)) if keeps_path else parts[-1]


def _walk_prefix(root: S3Directory, output: Store) -> Iterator[str]:
    """Skip hidden objects and those in `output`, as `_walk_directory` does."""
    output_prefix = f"{output}/"
    is_output_inside = output_prefix.startswith(f"{root}/") and output_prefix != f"{root}/"
    for name in root.versions:
        is_hidden = any(part.startswith(".") for part in set(name.split("/")) - _DOT_SEGMENTS)
        is_output = is_output_inside and f"{root}/{name}".startswith(output_prefix)
        if PurePosixPath(name).suffix.lower() in SCAN_SUFFIXES and not (is_hidden or is_output):
            yield name


def _walk_directory(root: Path, output: Store) -> Iterator[Path]:
    """Skip hidden entries, such as the `._NAME` that macOS writes beside a file on a USB drive."""
    visited = {output.path} - {root.resolve()} if isinstance(output, LocalBlobStore) else set()
    errors: list[OSError] = []
    for directory, subdirectories, names in root.walk(on_error=errors.append, follow_symlinks=True):
        if directory.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = (directory / name for name in names if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in SCAN_SUFFIXES)
    # An unreadable directory is then rejected by name, like an unreadable file.
    yield from (Path(error.filename) for error in errors)

"""Resolve a manifest's file names, which may differ in case, separators or suffix."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from raydent.data.input_files import InputDirectory, InputFile
from raydent.errors import RaydentError
from raydent.geometry.mesh_io import SCAN_SUFFIXES


class ScanPathResolver:
    """Resolves file names inside the scan directory `path`, caching directory listings."""

    def __init__(self, path: InputDirectory) -> None:
        self._path = path
        self._roots = (
            (path.absolute(), path.resolve()) if isinstance(path, Path) else (Path(str(path)),)
        )
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def resolve_path(self, text: str) -> tuple[str, str | None]:
        """Return the relative path that `text` names, and a rejection reason or None.

        A symbolic link may point outside the scan directory.
        """
        if not text:
            return "", None
        path = Path(os.path.normpath(text.replace("\\", "/")))
        for root in self._roots:
            if path.is_relative_to(root):
                path = path.relative_to(root)
        name = path.as_posix()
        if PureWindowsPath(name).anchor or ".." in path.parts:
            return name, "is outside the scan directory"
        resolved_path = Path()
        for part in path.parts:
            matches = self._list_directory(resolved_path).get(_normalize_name(part), [part])
            if part not in matches and len(matches) > 1:
                return name, f"could be any of {', '.join(sorted(matches))}; write one exactly"
            resolved_path /= part if part in matches else matches[0]
        if not (self._path / resolved_path.as_posix()).is_file():
            return name, "is missing: no such file in the scan directory"
        return resolved_path.as_posix(), None

    def require_any_file(self, names: Sequence[str], manifest: InputFile) -> None:
        """Raise one `RaydentError`, not one per row, if none of `names` exists in the directory."""
        if any(name and self.resolve_path(name)[1] is None for name in names):
            return
        first_name = next(filter(None, names), "")
        candidates = [manifest.parent] if isinstance(manifest, Path) else []
        if isinstance(self._path, Path):
            candidates = [self._path.parent, *candidates, *sorted(self._path.glob("*/"))]
        matching_directories = [
            directory
            for directory in candidates
            if first_name and not ScanPathResolver(directory).resolve_path(first_name)[1]
        ]
        hint = (
            f"; did you mean {matching_directories[0]}?"
            if matching_directories
            else f", such as {first_name!r}"
        )
        raise RaydentError(f"{self._path}: contains none of the files in {manifest}{hint}")

    def _list_directory(self, relative_directory: Path) -> dict[str, list[str]]:
        """Map normalized names to directory entries. A scan is also listed without its suffix."""
        if relative_directory not in self._listings:
            names = self._listings[relative_directory] = defaultdict(list)
            with suppress(OSError, ValueError):
                for path in self._list_entries(relative_directory):
                    names[_normalize_name(path.name)].append(path.name)
                    if path.suffix.lower() in SCAN_SUFFIXES:
                        names[_normalize_name(path.stem)].append(path.name)
        return self._listings[relative_directory]

    def _list_entries(self, relative_directory: Path) -> Iterable[PurePath]:
        if isinstance(self._path, Path):
            return (self._path / relative_directory).iterdir()
        return map(PurePosixPath, self._path.list_names(PurePosixPath(relative_directory)))


class ScanListResolver:
    """Resolves file names among the scans at `paths`, which may be in many directories.

    A name matches the scans whose paths end with it. Of several, it selects the one that it names
    relative to one of `roots`.
    """

    def __init__(self, paths: Sequence[InputFile], roots: Sequence[InputDirectory]) -> None:
        self._roots = list(map(_split_absolute_path, roots))
        self._scans_by_name: dict[str, list[tuple[tuple[str, ...], InputFile]]] = defaultdict(list)
        for path in paths:
            directory = _split_absolute_path(path)[:-1]
            for name in {_normalize_name(path.name), _normalize_name(path.stem)}:
                self._scans_by_name[name].append(((*directory, name), path))

    def resolve_path(self, text: str) -> tuple[str, str | None]:
        """Return the scan's path as it was given, or else `text` and the reason."""
        parts = _split_path(text)
        scans = self._scans_by_name.get(parts[-1], []) if parts else []
        matches = [scan for scan in scans if scan[0][-len(parts) :] == parts]
        if len(matches) > 1:
            matches = [scan for scan in matches if scan[0][: -len(parts)] in self._roots] or matches
        if len(matches) == 1:
            return str(matches[0][1]), None
        examples = ", ".join(str(path) for _, path in matches[:3])
        return text, f"could be any of {examples}" if matches else "is not among the scans"


def _split_absolute_path(path: InputFile | InputDirectory) -> tuple[str, ...]:
    return _split_path(str(path.absolute() if isinstance(path, Path) else path))


def _split_path(text: str) -> tuple[str, ...]:
    """Return the normalized components of `text`, without a leading `..`."""
    parts = Path(os.path.normpath(text.replace("\\", "/"))).parts
    return tuple(_normalize_name(part) for part in parts if part != "..")


def _normalize_name(name: str) -> str:
    """Windows and macOS ignore letter case, and macOS stores accents decomposed (NFD)."""
    return unicodedata.normalize("NFC", name).casefold()

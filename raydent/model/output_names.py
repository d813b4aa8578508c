"""The names of a scan's outputs, and the checks that they are valid and distinct."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import PurePath, PurePosixPath

from raydent.data.input_files import InputFile, find_labels
from raydent.model.scan_discovery import ScanInput
from raydent.storage.blob_store import Store
from raydent.storage.ownership import OutputConflictError
from raydent.storage.s3 import MAX_KEY_BYTES, S3BlobStore

_MAX_FILE_NAME_BYTES = 255


def list_input_files(scan: ScanInput) -> dict[str, InputFile]:
    """Return the scan's input files by the names of their outputs."""
    labels = find_labels(scan.path)
    return {scan.output_name: scan.path} | ({get_label_name(scan): labels} if labels else {})


def get_sample_name(name: str, number: int | None) -> str:
    """Return NAME.sample-K.EXT for the output `name`, or `name` itself if `number` is None."""
    if not number:
        return name
    suffix = PurePosixPath(name).suffix
    return f"{name.removesuffix(suffix)}.sample-{number}{suffix}"


def get_label_name(scan: ScanInput) -> str:
    """Return the name of the copy of the scan's label file."""
    return scan.output_name.removesuffix(PurePosixPath(scan.output_name).suffix) + ".json"


class OutputNameRegistry:
    """The names that one run writes to `store`. Some file systems ignore letter case."""

    def __init__(self, store: Store, table_names: Iterable[str]) -> None:
        self._store = store
        self._file_owners: dict[str, InputFile | str] = {name: name for name in table_names}
        self._directory_owners: dict[str, InputFile] = {}

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._file_owners

    def require_available(self, name: str) -> None:
        """Raise `OutputConflictError` if `name` is invalid, or another scan has registered it."""
        self._validate_name(name)
        key = name.casefold()
        owners = map(self._file_owners.get, [key, *_list_parents(key)])
        if owner := next(filter(None, owners), self._directory_owners.get(key)):
            raise OutputConflictError(f"has the same name as {owner}; give it another --out")

    def register_names(self, names: Collection[str], owner: InputFile) -> None:
        """Reserve `names` for the outputs of `owner`."""
        for key in map(str.casefold, names):
            self._file_owners[key] = owner
            self._directory_owners |= dict.fromkeys(_list_parents(key), owner)

    def _validate_name(self, name: str) -> None:
        """An object's key is arbitrary text. Windows and some servers split at backslashes."""
        if (
            {".", ".."}.intersection(re.split(r"[/\\]", name))
            or PurePath(name).anchor
            or "\0" in name
        ):
            raise OutputConflictError(
                f"has a name that is not a relative path, {name!r}; rename it"
            )
        if isinstance(self._store, S3BlobStore):
            size, limit = len(f"{self._store.key}/{name}".encode()), MAX_KEY_BYTES
        else:
            size, limit = (
                max(len(os.fsencode(part)) for part in name.split("/")),
                _MAX_FILE_NAME_BYTES,
            )
        if size > limit:
            raise OutputConflictError(
                f"gives an output name of {size} bytes; the limit is {limit}; rename it"
            )


def _list_parents(name: str) -> list[str]:
    return [name[:index] for index, character in enumerate(name) if character == "/"]

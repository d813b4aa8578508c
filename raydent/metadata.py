"""The JSON file that describes a stored dataset or model: its format version and checksums."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from raydent.errors import PluginError, RaydentError
from raydent.records import compute_file_checksum, format_validation_error

FORMAT_VERSION = 3


def write_metadata(
    directory: Path, kind: str, record: BaseModel, file_names: Iterable[str]
) -> None:
    """Write `<kind>.json`: `record`, the checksums of `file_names`, and a checksum of both."""
    content = record.model_dump(mode="json") | {"format": FORMAT_VERSION}
    content["files"] = {
        name: compute_file_checksum(directory / name) for name in sorted(file_names)
    }
    content["checksum"] = _compute_content_checksum(content)
    (directory / f"{kind}.json").write_bytes(json.dumps(content, indent=1).encode())


def read_metadata[Record: BaseModel](
    directory: Path, kind: str, record_type: type[Record]
) -> tuple[Record, dict[str, str]]:
    """Return the record in `<kind>.json` and its files' checksums, which format 1 does not have.

    Raises `RaydentError` if the file is missing, damaged, edited or of a newer format.
    """
    path = directory / f"{kind}.json"
    if not path.is_file():
        raise RaydentError(f"{directory}: is not a raydent {kind}: it has no {path.name}")
    try:
        content = json.loads(path.read_bytes())
        if content["format"] <= FORMAT_VERSION:
            checksums = {}
            if content["format"] >= 2:
                if content.pop("checksum") != _compute_content_checksum(content):
                    raise ValueError("its content does not match its checksum")
                checksums = content.pop("files")
            return record_type.model_validate(content), checksums
    except ValidationError as error:
        if isinstance(cause := error.errors()[0].get("ctx", {}).get("error"), PluginError):
            raise PluginError(f"{path}: {cause}") from None
        raise RaydentError(f"{path}: is damaged: {format_validation_error(error)}") from None
    except KeyError as error:
        raise RaydentError(f"{path}: is damaged: it has no key {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise RaydentError(f"{path}: is damaged: {error}") from None
    raise RaydentError(f"{path}: has format {content['format']}; upgrade raydent to read it")


def read_verified_file(directory: Path, name: str, checksums: Mapping[str, str]) -> bytes:
    """Return the content of `name`. Raises `ValueError` if it differs from its checksum."""
    content = (directory / name).read_bytes()
    verify_checksum(name, hashlib.sha256(content).hexdigest(), checksums)
    return content


def verify_checksum(name: str, checksum: str, checksums: Mapping[str, str]) -> None:
    """Raise `ValueError` unless `checksums` is empty (format 1) or maps `name` to `checksum`."""
    if checksums and checksums.get(name) != checksum:
        raise ValueError(f"{name} does not match its checksum")


def _compute_content_checksum(content: Mapping[str, Any]) -> str:
    """The checksum ignores key order and white space, which Git and editors may change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

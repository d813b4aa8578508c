"""Records that are stored as JSON, and hashes of stored content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError


class StrictModel(BaseModel):
    """A record in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def compute_digest(text: str) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def format_validation_error(error: ValidationError) -> str:
    """Return one line that gives each invalid key of `error` and its cause."""
    return "; ".join(
        ".".join(map(str, details["loc"]))
        + (": unknown key" if details["type"] == "extra_forbidden" else f": {details['msg']}")
        for details in error.errors()
    )


def merge_mappings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the values of `overrides`. Nested mappings are merged recursively."""
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_mappings(base[key], value) if is_nested else value
    return merged


def compute_file_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def dump_json(record: BaseModel) -> bytes:
    """Serialize with the standard library, which preserves file names that are not UTF-8."""
    return json.dumps(record.model_dump(exclude_defaults=True)).encode()


def load_json[Record: BaseModel](record_type: type[Record], content: bytes) -> Record:
    """Parse `content` as `record_type`. Raises `ValueError` if it is invalid."""
    return record_type.model_validate(json.loads(content))

"""The record of the files that raydent has written to an output directory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, SkipValidation

from raydent.records import StrictModel, dump_json, load_json
from raydent.storage.blob_store import Store

STATE_DIRECTORY = ".raydent-output"
RECORD_LOG_NAME = f"{STATE_DIRECTORY}/ledger.jsonl"


def validate_relative_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it refers to a file outside its directory."""
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError(f"{name!r} is not a relative path inside the directory")
    return name


# A file name may hold surrogates for bytes that are not UTF-8, which pydantic's `str` rejects.
type RelativeName = Annotated[str, SkipValidation, AfterValidator(validate_relative_name)]


class FileRecord(StrictModel):
    """One line of the record log: which `command` wrote `name`, and with what content."""

    name: RelativeName
    checksum: str  # SHA-256 of the content as written.
    command: str
    job: str = ""  # Identifies the inputs and options, where they decide what may be replaced.
    details: Any = None  # JSON that the command needs to finish an interrupted run.
    result: Any = None  # JSON that the command needs to skip the job when it is repeated.
    etag: str = ""  # On S3: while the object has this ETag, it has `checksum`.


def read_file_records(store: Store) -> dict[str, FileRecord]:
    """Return the latest record for each name."""
    return {
        record.name: record for record in parse_records(store.read_blob(RECORD_LOG_NAME) or b"")
    }


def parse_records(content: bytes) -> Iterator[FileRecord]:
    """Yield the records in `content`. A line that a full disk truncated is skipped."""
    for line in content.splitlines():
        with suppress(ValueError, TypeError):
            yield load_json(FileRecord, line)


def serialize_records(records: Iterable[FileRecord]) -> bytes:
    """Return record log lines. Each starts with a newline, which ends a truncated line."""
    return b"".join(b"\n" + dump_json(record) for record in records)

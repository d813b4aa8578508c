"""Write many outputs to S3 from any process, with one request per new object.

A transaction needs the lock, and copies each object. Here a writer first stores the records of its
objects in a journal, and then writes each with a condition, so it replaces only the content that
the lock's holder has approved. After a crash, the next holder adopts the records that match.
"""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from raydent.storage.file_records import (
    RECORD_LOG_NAME,
    STATE_DIRECTORY,
    FileRecord,
    parse_records,
    serialize_records,
)
from raydent.storage.s3 import S3BlobStore
from raydent.storage.transaction import TransactionStep, run_for_each

_JOURNAL_DIRECTORY = f"{STATE_DIRECTORY}/journal"
_MAX_WRITE_ATTEMPTS = 3


@dataclass(frozen=True)
class ObjectWrite:
    """The new `content` of an object, the `step` that permits it, and its record's other fields."""

    step: TransactionStep
    content: bytes
    record_fields: Mapping[str, Any]


@dataclass(frozen=True)
class ObjectWriter:
    """Writes the outputs of one run of `command` to `store`. It can be sent to a worker."""

    store: S3BlobStore
    command: str
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def write_objects(
        self, batch_index: int, writes: Mapping[str, ObjectWrite]
    ) -> dict[str, FileRecord]:
        """Return the records of `writes` by name, except objects modified since they were planned.

        A call may be repeated with the same `batch_index`, also with other content.
        """
        records = {name: self._create_record(write) for name, write in writes.items()}
        attempted_records = self._append_to_journal(batch_index, list(records.values()))
        attempted_checksums = {(record.name, record.checksum) for record in attempted_records}

        def write_object(name: str) -> str | None:
            return self._write_object(writes[name], records[name].checksum, attempted_checksums)

        etags = run_for_each(self.store, write_object, records)
        return {
            name: record.model_copy(update={"etag": etag})
            for (name, record), etag in zip(records.items(), etags, strict=True)
            if etag
        }

    def remove_journal(self) -> None:
        """Delete this run's journal, once the record log has its records."""
        names = self.store.find_names(f"{_JOURNAL_DIRECTORY}/{self.run_id}/*")
        run_for_each(self.store, self.store.remove_blob, names)

    def _create_record(self, write: ObjectWrite) -> FileRecord:
        return FileRecord(
            name=write.step.name,
            checksum=hashlib.sha256(write.content).hexdigest(),
            # The ETag that most buckets will assign. It saves a download in `adopt_journal`.
            etag=f'"{hashlib.md5(write.content, usedforsecurity=False).hexdigest()}"',
            command=self.command,
            **write.record_fields,
        )

    def _append_to_journal(self, batch_index: int, records: list[FileRecord]) -> list[FileRecord]:
        """Return the records of the batch's earlier attempts."""
        name = f"{_JOURNAL_DIRECTORY}/{self.run_id}/{batch_index}.jsonl"
        content = serialize_records(records)
        if self.store.compare_and_swap(name, None, content):
            return []
        previous_content = self.store.read_blob(name) or b""
        self.store.write_blob(name, previous_content + content)
        return list(parse_records(previous_content))

    def _write_object(
        self, write: ObjectWrite, checksum: str, attempted_checksums: set[tuple[str, str]]
    ) -> str | None:
        """Return the ETag, or None if the object has content that must not be replaced."""
        step, store = write.step, self.store
        is_new = step.previous_checksum is None
        if is_new and (etag := store.compare_and_swap(step.name, None, write.content)):
            return etag
        for _ in range(_MAX_WRITE_ATTEMPTS):
            content, etag = store.read_with_version(step.name) or (None, None)
            if content is not None:
                current_checksum = hashlib.sha256(content).hexdigest()
                if current_checksum == checksum:
                    return etag
                if current_checksum == step.previous_checksum:
                    if step.keep_backup:
                        self._write_backup(step.name, content)
                elif (step.name, current_checksum) not in attempted_checksums:
                    return None
            if etag := store.compare_and_swap(step.name, etag, write.content):
                return etag
        return None

    def _write_backup(self, name: str, content: bytes) -> None:
        for index in count(1):
            backup_name = f"{name}.backup-{index}"
            is_written = self.store.compare_and_swap(backup_name, None, content)
            if is_written or self.store.read_blob(backup_name) == content:
                return


def adopt_journal(store: S3BlobStore) -> None:
    """Move the records of a killed run's objects to the record log. The caller holds the lock."""
    if not (names := store.find_names(f"{_JOURNAL_DIRECTORY}/*/*.jsonl")):
        return
    etags = store.list_etags()

    def select_written_records(name: str) -> bytes:
        return serialize_records(
            record.model_copy(update={"etag": etag})
            for record in parse_records(store.read_blob(name) or b"")
            if (etag := etags.get(record.name))
            and (etag == record.etag or store.compute_checksum(record.name) == record.checksum)
        )

    lines = run_for_each(store, select_written_records, names)
    store.append_to_blob(RECORD_LOG_NAME, b"".join(lines))
    run_for_each(store, store.remove_blob, names)

"""Decide whether an existing file may be replaced or deleted.

A file may be replaced only if its checksum proves that the same command wrote it and that it is
unchanged. With `overwrite`, an earlier output that has been edited is renamed to a backup.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from raydent.errors import RaydentError
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.file_records import FileRecord
from raydent.storage.s3_input import S3File
from raydent.storage.transaction import TransactionStep

# Returns the outputs that the directory's own metadata identifies, for a directory that was copied
# without its record log or predates it. The value is whether the file's content was verified.
type OutputRecognizer = Callable[[], Mapping[str, bool]]


class OutputConflictError(RaydentError):
    """Writing an output would destroy a file that raydent has no proof of having written."""


@dataclass
class OwnershipPolicy:
    """Plans which files of `store` the `command` may replace or delete, given their `records`."""

    store: Store
    records: dict[str, FileRecord]
    command: str
    sources: Collection[Path | S3File] = ()
    overwrite: bool | None = None  # None: the command has no --overwrite option.
    recognize_outputs: OutputRecognizer = field(default=dict)
    etags: Mapping[str, str] | None = None  # A listing of `store`, in place of a request per name.

    def plan_write(self, name: str, job: str = "") -> TransactionStep:
        """Return the step that frees `name` for `job`, or raise `OutputConflictError`."""
        if not (self.store.is_occupied(name) if self.etags is None else name in self.etags):
            return TransactionStep(name=name)
        if self._is_source(name):
            raise self._create_error(name, "is an input of this command")
        record = self.records.get(name)
        if record and record.command != self.command:
            raise self._create_error(name, f"is an output of `raydent {record.command}`")
        checksum = self._get_checksum(name) if record or name in self._recognized_files else None
        if checksum is None:
            raise self._create_error(name, "exists, and raydent has no record of writing it")
        step = TransactionStep(name=name, previous_checksum=checksum)
        if record and record.checksum == checksum:
            if record.job != job and not self.overwrite:
                raise self._create_error(name, "is the output of other inputs or options", True)
            return step
        if self._recognized_files.get(name):
            return step
        if not self.overwrite and (record or self.overwrite is not None):
            cause = "has changed" if record else "may have changed"
            raise self._create_error(name, f"{cause} since raydent wrote it", True)
        return step.model_copy(update={"keep_backup": True})

    def plan_removals(self, kept_names: Collection[str]) -> Iterable[TransactionStep]:
        """Return a step for each unchanged earlier output of the command outside `kept_names`."""
        steps = {name: self.plan_removal(name) for name in self.records if name not in kept_names}
        # The recognizer has run only if a replaced file lacked a matching record.
        for name, is_verified in vars(self).get("_recognized_files", {}).items():
            if is_verified and name not in kept_names and not self._is_source(name):
                checksum = self.store.compute_checksum(name)
                steps[name] = TransactionStep(name=name, previous_checksum=checksum)
        return filter(None, steps.values())

    def plan_removal(self, name: str) -> TransactionStep | None:
        """Return the step that deletes `name` if it is unchanged, or None if it must be kept."""
        record = self.records.get(name)
        if record is None or record.command != self.command or self._is_source(name):
            return None
        return TransactionStep(name=name, previous_checksum=record.checksum)

    def _get_checksum(self, name: str) -> str | None:
        record = self.records.get(name)
        if record and self.etags and record.etag == self.etags[name]:
            return record.checksum
        return self.store.compute_checksum(name)

    @cached_property
    def _recognized_files(self) -> Mapping[str, bool]:
        return self.recognize_outputs()

    @cached_property
    def _source_ids(self) -> set[tuple[int, int] | str | None]:
        return {_get_file_id(s) if isinstance(s, Path) else str(s) for s in self.sources} - {None}

    def _is_source(self, name: str) -> bool:
        if isinstance(self.store, LocalBlobStore):
            return _get_file_id(self.store.path / name) in self._source_ids
        return f"{self.store}/{name}" in self._source_ids

    def _create_error(self, name: str, cause: str, overridable: bool = False) -> RaydentError:
        option = ", or pass --overwrite" if overridable and self.overwrite is not None else ""
        return OutputConflictError(
            f"{self.store}/{name} {cause}; move it, or choose another --out{option}"
        )


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino

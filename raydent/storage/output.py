"""Write a command's files to its `--out`, in place, preserving unrelated files."""

import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from raydent.errors import RaydentError
from raydent.records import compute_digest, compute_file_checksum
from raydent.storage.blob_store import LocalBlobStore, Location, Store, open_blob_store
from raydent.storage.cache import get_cache_directory
from raydent.storage.file_records import (
    RECORD_LOG_NAME,
    STATE_DIRECTORY,
    FileRecord,
    read_file_records,
    serialize_records,
)
from raydent.storage.lock import acquire_lock
from raydent.storage.object_writer import ObjectWriter, adopt_journal
from raydent.storage.ownership import OutputRecognizer, OwnershipPolicy
from raydent.storage.permissions import compute_permission_mask, restrict_mode
from raydent.storage.s3 import S3BlobStore
from raydent.storage.s3_input import S3File
from raydent.storage.transaction import (
    STAGING_PREFIX,
    TRANSACTION_NAME,
    Transaction,
    TransactionStep,
    commit_transaction,
    recover_transactions,
    run_for_each,
)


class Output:
    """A locked output directory. `open_output` creates it."""

    def __init__(self, policy: OwnershipPolicy, permission_mask: int) -> None:
        self.policy, self.permission_mask = policy, permission_mask
        self.store, self.records = policy.store, policy.records
        self.writer: ObjectWriter | None = None  # The caller adds its results to `records`.
        if isinstance(self.store, S3BlobStore):
            self.writer = ObjectWriter(self.store, policy.command)

    def require_replaceable(self, patterns: Iterable[str], job: str = "") -> None:
        """Raise `OutputConflictError` now for a file that matches `patterns` and must be kept."""
        for pattern in sorted(patterns):
            for name in sorted(self.store.find_names(pattern)):
                self.policy.plan_write(name, job)

    def is_unchanged(self, names: Iterable[str]) -> bool:
        """Return whether each of `names` has a record, and the content that it was written with."""

        def matches_record(name: str) -> bool:
            record = self.records.get(name)
            return record is not None and record.checksum == self.store.compute_checksum(name)

        return all(run_for_each(self.store, matches_record, names))

    @contextmanager
    def stage_files(
        self, job: str = "", results: Mapping[str, Any] | None = None
    ) -> Iterator[Path]:
        """Yield an empty private directory, whose files then replace the command's earlier ones.

        `results` gives their records' `result` by name, and is read after the block.
        """
        with self._open_staging_directory() as directory:
            yield directory
            paths = [path for path in sorted(directory.rglob("*")) if path.is_file()]
            names = [path.relative_to(directory).as_posix() for path in paths]
            steps = [
                self._plan_file(directory, name, self.policy, job, result=(results or {}).get(name))
                for name in names
            ]
            self._commit_steps(directory, [*steps, *self.policy.plan_removals(set(names))])

    def write_files(
        self,
        contents: Mapping[str, bytes],
        *,
        record_fields: Mapping[str, Mapping[str, Any]] | None = None,
        overwrite: bool = False,
        removals: Collection[str] = (),
    ) -> None:
        """Add or replace files in one transaction. `record_fields` go to their records, by name.

        The transaction also deletes the earlier outputs `removals`, unless they were edited.
        """
        policy = replace(self.policy, overwrite=True) if overwrite else self.policy
        with self._open_staging_directory() as directory:
            steps = list(filter(None, map(policy.plan_removal, removals)))
            for name, content in contents.items():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(content)
                fields = (record_fields or {}).get(name, {})
                steps.append(self._plan_file(directory, name, policy, **fields))
            self._commit_steps(directory, steps)

    def compact_record_log(self) -> None:
        """Rewrite the record log with only the current records."""
        previous_mask = 0o777
        if isinstance(self.store, LocalBlobStore):
            previous_mask = (self.store.path / RECORD_LOG_NAME).stat().st_mode
        self.store.write_blob(RECORD_LOG_NAME, serialize_records(self.records.values()))
        self._restrict_record_log_mode(previous_mask)

    def _restrict_record_log_mode(self, mask: int = 0o777) -> None:
        if isinstance(self.store, LocalBlobStore):
            (self.store.path / RECORD_LOG_NAME).touch()
            restrict_mode(self.store.path / RECORD_LOG_NAME, mask & self.permission_mask)

    @contextmanager
    def _open_staging_directory(self) -> Iterator[Path]:
        # The name is unique, so that worker processes of a killed run cannot write to a later one.
        name = f"{STAGING_PREFIX}{uuid.uuid4().hex}"
        if self.store.is_occupied(TRANSACTION_NAME):  # An earlier commit of this run failed midway.
            recover_transactions(self.store)
            self.records |= read_file_records(self.store)
        with ExitStack() as stack:
            local_store = self.store
            if not isinstance(local_store, LocalBlobStore):
                local_store = LocalBlobStore(
                    get_cache_directory() / compute_digest(f"upload {self.store}")
                )
                stack.callback(_remove_empty_directories, [local_store.path])
                stack.enter_context(_lock_output(local_store))
            (local_store.path / name).mkdir(mode=0o700)
            try:
                yield local_store.path / name
            except OSError as error:
                if Path(os.fsdecode(error.filename or "")).is_relative_to(local_store.path / name):
                    error.filename = None
                error.filename = error.filename or str(self.store)
                raise
            finally:
                if not local_store.is_occupied(TRANSACTION_NAME):
                    local_store.get_child(name).remove_all_blobs()

    def _plan_file(
        self, directory: Path, name: str, policy: OwnershipPolicy, job: str = "", **fields: Any
    ) -> TransactionStep:
        step, path, mask = policy.plan_write(name, job), directory / name, self.permission_mask
        if step.previous_checksum and isinstance(self.store, LocalBlobStore):
            mask &= (self.store.path / name).stat().st_mode
            with path.open("r+b") as file:  # A power failure must not lose both versions.
                os.fsync(file.fileno())
        restrict_mode(path, mask)
        checksum = compute_file_checksum(path)
        record = FileRecord(name=name, checksum=checksum, command=policy.command, job=job, **fields)
        return step.model_copy(update={"record": record})

    def _commit_steps(self, directory: Path, steps: list[TransactionStep]) -> None:
        staging_name = f"{STATE_DIRECTORY}/{directory.name}"
        if isinstance(self.store, S3BlobStore):
            staging = self.store.get_child(staging_name)
            names = [step.name for step in steps if step.record]
            run_for_each(staging, lambda name: staging.upload_blob(directory, name), names)
        self._restrict_record_log_mode()
        commit_transaction(self.store, Transaction(staging_directory=staging_name, steps=steps))
        for step in steps:
            self.records.pop(step.name, None)
            if step.record:
                self.records[step.name] = step.record


@contextmanager
def open_output(
    location: Location,
    command: str,
    *,
    sources: Collection[Path | S3File] = (),
    overwrite: bool | None = None,
    recognize_outputs: OutputRecognizer = dict,
) -> Iterator[Output]:
    """Lock the directory or S3 prefix `location` for `command`, and recover an interrupted run.

    `sources` are the input files: they are never replaced, and no output is more readable than
    they are. `overwrite` is the command's option, or None if it has none. If nothing is written,
    no directory is created.
    """
    store, permission_mask = open_blob_store(location), 0o777
    created_directories = []
    if isinstance(store, LocalBlobStore):
        if store.path.exists() and not store.path.is_dir():
            raise RaydentError(f"--out {location}: exists and is not a directory")
        created_directories = [p for p in (store.path, *store.path.parents) if not p.exists()]
    try:
        with _lock_output(store) as store:
            if isinstance(store, LocalBlobStore):
                group_id = (store.path / STATE_DIRECTORY).stat().st_gid
                paths = [source for source in sources if isinstance(source, Path)]
                permission_mask = compute_permission_mask(paths, store.path, group_id)
                if len(paths) < len(sources):  # Other local users may have no access to the bucket.
                    permission_mask = 0o700
                for directory in created_directories[:1]:
                    restrict_mode(directory, permission_mask)
            records = read_file_records(store)
            initial_records = dict(records)
            policy = OwnershipPolicy(store, records, command, sources, overwrite, recognize_outputs)
            yield (output := Output(policy, permission_mask))
            if records != initial_records:
                output.compact_record_log()
            if output.writer:
                output.writer.remove_journal()
    finally:
        _remove_empty_directories(created_directories)


@contextmanager
def publish_directory(
    location: Location, command: str, patterns: Iterable[str], job: str = "", **options: Any
) -> Iterator[Path]:
    """Yield an empty directory whose files replace the earlier outputs of `command` at `location`.

    `patterns` are globs of the names that will be written, so that a conflict is reported before
    the work is done. `options` are those of `open_output`.
    """
    with open_output(location, command, **options) as output:
        output.require_replaceable(patterns, job)
        with output.stage_files(job) as directory:
            yield directory


def finish_interrupted_output(directory: Path) -> None:
    """Finish the transaction of a writer that was killed, so that `directory` can be read."""
    if os.path.lexists(directory / TRANSACTION_NAME):
        with _lock_output(LocalBlobStore(directory)):
            pass


@contextmanager
def _lock_output(store: Store) -> Iterator[Store]:
    message = f"{store}: another raydent process is writing there"
    with acquire_lock(store.get_child(STATE_DIRECTORY), message, wait=True) as state:
        if isinstance(store, S3BlobStore) and isinstance(state, S3BlobStore):
            store = replace(store, verify_lease=state.verify_lease)
        recover_transactions(store)
        if isinstance(store, S3BlobStore):
            adopt_journal(store)
        yield store


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()

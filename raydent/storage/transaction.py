"""Replace several files as one operation, on a disk or on S3.

The new files are staged completely, and then a transaction file is written: that is the commit.
Moving them into place is idempotent, so any process that finds that file can finish it.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.records import StrictModel, dump_json, load_json
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.file_records import (
    RECORD_LOG_NAME,
    STATE_DIRECTORY,
    FileRecord,
    RelativeName,
    serialize_records,
)

STAGING_PREFIX = f"{STATE_DIRECTORY}/staging-"
TRANSACTION_NAME = f"{STATE_DIRECTORY}/transaction.json"
_S3_THREAD_COUNT = 8


class TransactionStep(StrictModel):
    """The replacement or deletion of the file `name`."""

    name: RelativeName
    previous_checksum: str | None = None  # The only content that this step may discard.
    keep_backup: bool = False
    record: FileRecord | None = None  # The new file. None deletes the previous one.


class Transaction(StrictModel):
    """The content of the transaction file. New files are staged in `staging_directory`."""

    staging_directory: RelativeName
    steps: list[TransactionStep]


def read_transaction(store: Store) -> Transaction | None:
    """Return the transaction that is committed but not finished, if there is one."""
    if (content := store.read_blob(TRANSACTION_NAME)) is None:
        return None
    try:
        return load_json(Transaction, content)
    except ValueError, TypeError:
        raise RaydentError(f"{store}/{TRANSACTION_NAME}: is damaged; delete it") from None


def commit_transaction(store: Store, transaction: Transaction) -> None:
    """Commit and apply `transaction`, whose files are staged. The caller holds the lock."""
    store.write_blob(TRANSACTION_NAME, dump_json(transaction))
    _apply_transaction(store, transaction)


def recover_transactions(store: Store) -> None:
    """Finish a committed transaction, and delete uncommitted files. The caller holds the lock."""
    if transaction := read_transaction(store):
        _apply_transaction(store, transaction)
    if isinstance(store, LocalBlobStore):
        for name in store.find_names(f"{STAGING_PREFIX}*"):
            store.get_child(name).remove_all_blobs()
    else:
        run_for_each(store, store.remove_blob, store.find_names(f"{STAGING_PREFIX}*/**"))


def run_for_each[T, R](store: Store, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each of `items`, run concurrently if `store` is on S3."""
    if isinstance(store, LocalBlobStore):
        return list(map(function, items))
    return map_requests(function, items)


def map_requests[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each of `items`, run in threads to hide the latency of S3."""
    with ThreadPoolExecutor(_S3_THREAD_COUNT) as pool:
        return list(pool.map(function, items))


def _apply_transaction(store: Store, transaction: Transaction) -> None:
    steps = transaction.steps
    install_file = partial(_install_file, store, transaction.staging_directory)
    run_for_each(store, install_file, [step for step in steps if step.record])
    run_for_each(store, partial(_remove_file, store), [step for step in steps if not step.record])
    store.append_to_blob(
        RECORD_LOG_NAME, serialize_records(step.record for step in steps if step.record)
    )
    store.remove_blob(TRANSACTION_NAME)


def _install_file(store: Store, staging_directory: str, step: TransactionStep) -> None:
    assert step.record
    staged_name = f"{staging_directory}/{step.name}"
    if not store.is_occupied(staged_name):
        return
    if store.is_occupied(step.name):
        checksum = store.compute_checksum(step.name)
        if checksum is None or checksum not in (step.previous_checksum, step.record.checksum):
            raise RaydentError(
                f"{store}/{step.name} was modified while raydent was replacing it; "
                "move it, and repeat the command"
            )
        if step.keep_backup and checksum != step.record.checksum:
            backup_names = (f"{step.name}.backup-{index}" for index in count(1))
            backup_name = next(name for name in backup_names if not store.is_occupied(name))
            store.move_blob(step.name, backup_name)
            print_message(f"Kept the previous {step.name} as {store}/{backup_name}")
    store.move_blob(staged_name, step.name)


def _remove_file(store: Store, step: TransactionStep) -> None:
    if step.previous_checksum and store.compute_checksum(step.name) == step.previous_checksum:
        store.remove_blob(step.name)
        if isinstance(store, LocalBlobStore):
            with suppress(OSError):  # Stops at the first directory that is not empty.
                for parent in Path(step.name).parents[:-1]:
                    (store.path / parent).rmdir()

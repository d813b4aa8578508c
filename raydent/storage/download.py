"""Give code that reads only local directories a consistent view of a directory or an S3 prefix."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from raydent.errors import RaydentError
from raydent.storage.blob_store import LocalBlobStore, Location, open_blob_store
from raydent.storage.cache import get_cached_directory
from raydent.storage.file_records import STATE_DIRECTORY, validate_relative_name
from raydent.storage.output import finish_interrupted_output
from raydent.storage.s3 import S3BlobStore
from raydent.storage.transaction import read_transaction, run_for_each


def ensure_local_copy(location: Location, patterns: Collection[str] = ("**",)) -> Path:
    """Return a local path unchanged, or a cached download of the objects that match `patterns`.

    Raises `RaydentError` if no object matches, or if the objects change during the download.
    """
    store = open_blob_store(location)
    if isinstance(store, LocalBlobStore):
        finish_interrupted_output(store.path)
        return Path(location)
    if not (objects := _list_current_objects(store, patterns)):
        raise RaydentError(f"{store}: no matching objects under this prefix")

    def download_objects(directory: Path) -> None:
        run_for_each(
            store, lambda name: store.download_blob(objects[name][0], directory / name), objects
        )
        if _list_current_objects(store, patterns) != objects:
            raise RaydentError(f"{store}: changed while it was being read; try again")

    origin = f"{store} {sorted(patterns)}"
    return get_cached_directory(origin, repr(sorted(objects.items())), download_objects)


def _list_current_objects(
    store: S3BlobStore, patterns: Collection[str]
) -> dict[str, tuple[str, str]]:
    """Return each file's key and ETag. A committed transaction's staged files take precedence."""
    etags = store.list_etags()
    keys = {name: name for name in etags if not name.startswith(f"{STATE_DIRECTORY}/")}
    if transaction := read_transaction(store):
        for step in transaction.steps:
            if (staged_key := f"{transaction.staging_directory}/{step.name}") in etags:
                keys[step.name] = staged_key
    try:
        return {
            validate_relative_name(name): (key, etags[key])
            for name, key in keys.items()
            if any(map(PurePosixPath(name).full_match, patterns))
        }
    except ValueError as error:
        raise RaydentError(f"{store}: {error}") from None

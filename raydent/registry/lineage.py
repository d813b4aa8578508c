"""What links a model's files to the MLflow run that trained it, and to its dataset.

`lineage.json` is optional and outside the model's checksums. It holds the run's key, not its ID,
because the model is written even while MLflow is unreachable.
"""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from raydent.atomic_write import write_file
from raydent.directories import get_data_directory
from raydent.records import StrictModel, compute_digest, dump_json, load_json
from raydent.storage import Location, is_remote, open_blob_store

LINEAGE_FILE = "lineage.json"


class Lineage(StrictModel):
    """The content of lineage.json."""

    run_key: str = Field(pattern=r"^\w+$")  # The run's tag `raydent_key`. It goes into a query.
    model_digest: str  # Of the files that the run trained: see `compute_model_digest`.


def write_lineage(model_directory: Path, lineage: Lineage) -> None:
    """Write `LINEAGE_FILE` to `model_directory`."""
    (model_directory / LINEAGE_FILE).write_bytes(dump_json(lineage))


def read_lineage(model_location: Location) -> Lineage | None:
    """Return the lineage in a directory or an S3 prefix, or None if it is missing or invalid."""
    with suppress(ValueError, OSError):
        return load_json(Lineage, open_blob_store(model_location).read_blob(LINEAGE_FILE) or b"")
    return None


def record_dataset_location(data_hash: str, location: Location) -> None:
    """Record in the data directory, if it is writable, where the dataset `data_hash` is.

    A path may name a patient, so it is stored neither in MLflow nor in a model.
    """
    path = _get_location_path(data_hash)
    if path.is_absolute():
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_file(
                path, os.fsencode(location if is_remote(location) else Path(location).resolve())
            )


def find_dataset_location(data_hash: str) -> str | None:
    """Return the location from which this user last trained on the dataset `data_hash`, if any."""
    with suppress(OSError):
        return os.fsdecode(_get_location_path(data_hash).read_bytes())
    return None


def _get_location_path(data_hash: str) -> Path:
    # `data_hash` comes from a model file, so it is not used as a file name.
    return get_data_directory() / "dataset-locations" / compute_digest(data_hash)

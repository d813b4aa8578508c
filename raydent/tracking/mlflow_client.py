"""Open an MLflow client that makes no requests except to the user's server."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from raydent.directories import get_data_directory, is_writable_directory
from raydent.progress import print_message
from raydent.registry import local_store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FORCED_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # With MLflow's default timeout and retries, a call to an unreachable server takes 15 minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    # A pooled SQLite connection follows a moved file, and blocks renaming it on Windows.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}


def get_server_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI, or None if it is unset or empty."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def open_client(directory: Path | None = None) -> MlflowClient:
    """Return a client for MLFLOW_TRACKING_URI, or else for the local store in `directory`.

    The default is the user's data directory, which every command shares.
    """
    os.environ.update(_DEFAULT_ENVIRONMENT | dict(os.environ) | _FORCED_ENVIRONMENT)
    from mlflow import MlflowClient  # It reads the variables above on import.

    if not (uri := get_server_uri()):
        database_path = (directory or get_data_directory()).resolve() / local_store.DATABASE_NAME
        local_store.create_store(database_path)
        uri = local_store.format_tracking_uri(database_path)
    if existing_path := local_store.get_database_path(uri):
        local_store.relocate_store(existing_path)
    return MlflowClient(uri)


def is_default_store_writable() -> bool:
    """Return whether runs can go to MLFLOW_TRACKING_URI or to the user's data directory."""
    database_path = get_data_directory() / local_store.DATABASE_NAME
    return bool(get_server_uri()) or (
        is_writable_directory(database_path.parent)
        and (not database_path.exists() or os.access(database_path, os.W_OK))
    )


def describe_store_location() -> str:
    """Describe the default store for messages, without a server's URI, which may be secret."""
    if get_server_uri():
        return "the MLflow at MLFLOW_TRACKING_URI"
    return str(get_data_directory() / local_store.DATABASE_NAME)


def ensure_experiment(client: MlflowClient) -> str:
    """Return the ID of MLFLOW_EXPERIMENT_NAME or of "raydent", creating it if necessary.

    A deleted experiment keeps its name, and restoring it would restore its runs. So the first of
    NAME-2, NAME-3, ... that is not deleted replaces it.
    """
    from mlflow.exceptions import MlflowException

    base_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or local_store.EXPERIMENT_NAME
    name, number = base_name, 1
    while experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        number += 1
        name = f"{base_name}-{number}"
    if name != base_name:
        print_message(f"The MLflow experiment {base_name} is deleted, so runs now go to {name}")
    # MLflow's default for a database is `mlruns/` in the working directory, outside the store.
    database_path = local_store.get_database_path(client.tracking_uri)
    artifact_root = local_store.get_artifact_root_uri(database_path) if database_path else None
    try:
        return client.create_experiment(name, artifact_root)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # A concurrent command created it.
            return experiment.experiment_id
        raise


def upload_artifacts(client: MlflowClient, directory: Path, artifact_uri: str) -> None:
    """Copy the files in `directory` to `artifact_uri`, that of a run or of a logged model.

    `client.log_artifacts` caches artifact URIs by ID for the whole process, so it would write to
    the previous location of a moved or copied store.
    """
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(artifact_uri, client.tracking_uri).log_artifacts(str(directory))


def format_mlflow_error(error: Exception) -> str:
    """Return `error` as one line of at most 200 characters, without the credentials of any URI."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", " ".join(str(error).split()))
    return "the server does not respond" if "Max retries exceeded" in text else text[:200]

"""Fetch a model from MLflow: a registered version, or the model that a run logged."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from raydent.directories import get_data_directory
from raydent.errors import RaydentError
from raydent.registry.local_store import DATABASE_NAME, get_database_path, resolve_artifact_uri
from raydent.storage.cache import get_cached_directory
from raydent.tracking.mlflow_client import (
    describe_store_location,
    format_mlflow_error,
    get_server_uri,
    is_default_store_writable,
    open_client,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

_VERSION_URI = re.compile(r"models:/(?P<name>[^/@]+)(@(?P<alias>[^/@]+)|/(?P<number>\d+))")
_RUN_URI = re.compile(r"runs:/(?P<run_id>\w+)/model/?", re.ASCII)
_MODEL_SUBDIRECTORY = Path("data", "model")  # Relative to the pyfunc's root.


def fetch_model_version(uri: str) -> tuple[Path, str]:
    """Return the cached directory and the `name/number` label of the version at `uri`.

    Raises `RaydentError` if `uri` is invalid or unknown, or if MLflow fails.
    """
    with open_registry(uri, must_exist=True) as client:
        version = find_model_version(client, uri)
        label = f"{version.name}/{version.version}"

        def download(destination: Path) -> None:
            source = client.get_model_version_download_uri(version.name, version.version)
            _download_model(client, source, f"models:/{label}", destination)

        origin = f"{version.source} {version.creation_timestamp}"
        return get_cached_directory(origin, str(version.version), download), label


def fetch_run_model(uri: str) -> Path:
    """Return the cached directory of `runs:/ID/model`. Raises `RaydentError` if it is unknown."""
    run_id = parse_run_uri(uri)
    with open_registry(uri, must_exist=True) as client:
        run = client.get_run(run_id)
        logged_models = [
            client.get_logged_model(output.model_id)
            for output in (run.outputs.model_outputs if run.outputs else ())
        ]
        if logged_models:
            source = max(logged_models, key=lambda m: m.creation_timestamp).artifact_location
        elif "digest" in run.data.tags:  # Up to 0.4.0, `register` logged a run artifact.
            source = f"{run.info.artifact_uri}/model"
        else:
            raise RaydentError(
                f"{uri}: this run logged no model; a sweep logs only its best trial's"
            )
        return get_cached_directory(source, "", partial(_download_model, client, source, uri))


def parse_run_uri(uri: str) -> str:
    """Return the run ID in `uri`. Raises `RaydentError` unless it is `runs:/ID/model`."""
    if not (match := _RUN_URI.fullmatch(uri)):
        raise RaydentError(f"{uri}: write runs:/RUN_ID/model")
    return match["run_id"]


@contextmanager
def open_registry(model_uri: str, must_exist: bool = False) -> Iterator[MlflowClient]:
    """Yield a client for the default store, and convert its errors to `RaydentError`s.

    `model_uri` starts their messages. Without `must_exist`, the store must be writable.
    """
    directory = get_data_directory()
    if must_exist and not get_server_uri() and not (directory / DATABASE_NAME).exists():
        raise RaydentError(
            f"{model_uri}: nothing is registered in {directory}; "
            "use `raydent register`, or set MLFLOW_TRACKING_URI"
        )
    if not must_exist and not is_default_store_writable():
        raise RaydentError(
            f"{model_uri}: {directory} is not writable; set RAYDENT_HOME or MLFLOW_TRACKING_URI"
        )
    try:
        yield open_client()
    except RaydentError:
        raise
    except Exception as error:  # MLflow propagates database and storage exceptions unwrapped.
        raise RaydentError(
            f"{model_uri}: {format_mlflow_error(error)} (in {describe_store_location()})"
        ) from None


def find_model_version(client: MlflowClient, uri: str) -> ModelVersion:
    """Return the version that `models:/NAME@ALIAS` or `models:/NAME/VERSION` names."""
    if not (match := _VERSION_URI.fullmatch(uri)):
        raise RaydentError(f"{uri}: write models:/NAME@ALIAS or models:/NAME/VERSION")
    if match["alias"]:
        return client.get_model_version_by_alias(match["name"], match["alias"])
    return client.get_model_version(match["name"], match["number"])


def _download_model(client: MlflowClient, source: str, uri: str, destination: Path) -> None:
    """Copy the model's files from the pyfunc at the artifact URI `source`. Errors name `uri`."""
    from mlflow.artifacts import download_artifacts

    if database_path := get_database_path(client.tracking_uri):
        source = resolve_artifact_uri(database_path, source)
        if source.startswith("file:") and not Path.from_uri(source).exists():
            raise RaydentError(
                f"{uri}: its files are missing from {Path.from_uri(source)}; "
                f"move mlruns/ together with {DATABASE_NAME}"
            )
    with tempfile.TemporaryDirectory(prefix="raydent-") as temporary_directory:
        pyfunc_directory = Path(
            download_artifacts(
                source, dst_path=temporary_directory, tracking_uri=client.tracking_uri
            )
        )
        if not (pyfunc_directory / _MODEL_SUBDIRECTORY / "model.json").is_file():
            raise RaydentError(f"{uri}: is not a raydent model")
        shutil.copytree(pyfunc_directory / _MODEL_SUBDIRECTORY, destination, dirs_exist_ok=True)

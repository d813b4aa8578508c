"""Add a model to the registry, as a version that links to its run, trial, sweep and dataset."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from raydent.errors import RaydentError
from raydent.model.model import Model
from raydent.registry import resolve_model
from raydent.registry.lineage import read_lineage
from raydent.registry.model_versions import find_model_version, parse_run_uri
from raydent.storage import open_blob_store
from raydent.tracking.mlflow_client import ensure_experiment
from raydent.tracking.model_logging import ModelFiles, ensure_logged_model
from raydent.tracking.tracker import log_parameters

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

_SCORE_NAMES = ("validation_score_mm", "validation_baseline_mm")
_RESERVED_TAGS = {"digest", "data_hash", "simulated", "trial_id", "sweep_run_id", *_SCORE_NAMES}
_MAX_TAG_KEY_LENGTH, _MAX_TEXT_LENGTH = 250, 5000  # MLflow's limits.


@dataclass(frozen=True)
class Candidate:
    """A verified model that can be registered."""

    location: str  # A directory, an S3 prefix, or an MLflow URI.
    model: Model
    files: ModelFiles

    @classmethod
    def from_location(cls, location: str) -> Self:
        """Load a MODEL, or a sweep directory's best model. Raises `RaydentError`."""
        if not location.startswith(("models:", "runs:")):
            store = open_blob_store(location)
            if store.is_occupied("sweep.json") and not store.is_occupied("model.json"):
                if not store.is_occupied("best/model.json"):
                    raise RaydentError(
                        f"{location}: this sweep has no best/; repeat its `raydent sweep` command"
                    )
                location = f"{location.rstrip('/')}/best"
        directory = resolve_model(location).directory
        return cls(location, Model.load(directory), ModelFiles.from_directory(directory))


def validate_version_options(
    name: str, alias: str | None, description: str | None, tags: Mapping[str, str]
) -> None:
    """Raise `RaydentError` for a value that MLflow would reject, or for a tag that raydent sets."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise RaydentError(f"--name {name}: use only letters, digits, '.', '_' and '-'")
    if alias is not None and not re.fullmatch(r"(?!(latest|v\d+)$)[\w-]+", alias, re.A | re.I):
        raise RaydentError(f"--alias {alias}: use letters, digits, '_' and '-'; not latest or v1")
    if len(description or "") > _MAX_TEXT_LENGTH:
        raise RaydentError(f"--description: is longer than {_MAX_TEXT_LENGTH} characters")
    for key, value in tags.items():
        if not re.fullmatch(r"\w[\w. -]*", key) or len(key) > _MAX_TAG_KEY_LENGTH:
            raise RaydentError(
                f"--tag {key}: a key is at most {_MAX_TAG_KEY_LENGTH} letters, digits, spaces, "
                "'.', '_' and '-'"
            )
        if key in _RESERVED_TAGS or key.startswith(("mlflow.", "comparison.")):
            raise RaydentError(f"--tag {key}: raydent or MLflow sets this tag; use another key")
        if len(value) > _MAX_TEXT_LENGTH:
            raise RaydentError(f"--tag {key}: is longer than {_MAX_TEXT_LENGTH} characters")


def ensure_model_version(client: MlflowClient, candidate: Candidate, name: str) -> ModelVersion:
    """Return the version of `name` that has the files of `candidate`, adding it if necessary."""
    from mlflow.exceptions import MlflowException

    digest, cohort = candidate.files.digest, candidate.model.metadata.cohort
    if versions := client.search_model_versions(f"name = '{name}' AND tags.digest = '{digest}'"):
        return versions[0]
    tags = {"digest": digest, "data_hash": cohort.fingerprint}
    tags["simulated"] = str(cohort.simulated).lower()
    run = _find_training_run(client, candidate) or _create_import_run(client, candidate, name, tags)
    logged_model = ensure_logged_model(client, run, candidate.files)
    if trial_id := run.data.tags.get("trial_id"):
        tags |= {"trial_id": trial_id, "sweep_run_id": run.data.tags.get("mlflow.parentRunId", "")}
    tags |= {key: f"{run.data.metrics[key]:.6f}" for key in _SCORE_NAMES if key in run.data.metrics}
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    # With a `models:/ID` source, MLflow would open a new mlflow.db in the working directory.
    return client.create_model_version(
        name, logged_model.artifact_location, run.info.run_id, tags, model_id=logged_model.model_id
    )


def _find_training_run(client: MlflowClient, candidate: Candidate) -> Run | None:
    """Return the run that trained `candidate`, unless it is deleted or in another store."""
    from mlflow.exceptions import MlflowException

    if candidate.location.startswith("runs:"):
        run_ids: list[str | None] = [parse_run_uri(candidate.location)]
    elif candidate.location.startswith("models:"):
        run_ids = [find_model_version(client, candidate.location).run_id]
    else:
        run_ids = _search_run_ids(client, candidate)
    for run_id in filter(None, run_ids):
        with suppress(MlflowException):  # `mlflow gc` has removed it.
            if (run := client.get_run(run_id)).info.lifecycle_stage == "active":
                return run
    return None


def _search_run_ids(client: MlflowClient, candidate: Candidate) -> list[str | None]:
    """Return the runs that may have trained `candidate`, the likeliest first.

    Training is deterministic, so several runs may have logged the same files. The lineage file
    selects among them, and also finds a run that an outage left without its model.
    """
    digest = candidate.files.digest
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    if not experiment_ids:
        return []
    logged_models = client.search_logged_models(experiment_ids, f"tags.digest = '{digest}'")
    logging_run_ids = [logged_model.source_run_id for logged_model in logged_models]
    lineage = read_lineage(candidate.location)
    if not lineage or lineage.model_digest != digest:
        return logging_run_ids
    runs = client.search_runs(experiment_ids, f"tags.raydent_key = '{lineage.run_key}'")
    lineage_run_ids = [run.info.run_id for run in runs]
    lineage_run_ids.sort(key=lambda run_id: run_id not in logging_run_ids)
    return lineage_run_ids + logging_run_ids


def _create_import_run(
    client: MlflowClient, candidate: Candidate, name: str, tags: Mapping[str, str]
) -> Run:
    run = client.create_run(ensure_experiment(client), tags=dict(tags), run_name=f"register {name}")
    parameters = candidate.model.metadata.settings.dump_active_settings()
    log_parameters(client, run.info.run_id, parameters | {"data_hash": tags["data_hash"]})
    client.set_terminated(run.info.run_id)
    return client.get_run(run.info.run_id)

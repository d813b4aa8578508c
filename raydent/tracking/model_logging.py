"""Log a trained model to its run, with its dataset and its validation score."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from raydent.data.dataset import Dataset
from raydent.data.split import SPLITS
from raydent.model.model import Model
from raydent.model.serialization import MODEL_FILES
from raydent.registry import compute_model_digest
from raydent.registry.lineage import LINEAGE_FILE, Lineage, record_dataset_location, write_lineage
from raydent.storage import Location
from raydent.tracking.mlflow_client import upload_artifacts
from raydent.tracking.tracker import MlflowRun
from raydent.training.validation_score import (
    InsufficientValidationError,
    ValidationScore,
    ValidationScorer,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import DatasetInput, LoggedModel, Run

LOGGED_MODEL_NAME = "model"  # So that `runs:/ID/model` names it.
TRAINED_MODEL_FILES = MODEL_FILES | {LINEAGE_FILE}


@dataclass(frozen=True)
class ModelFiles:
    """A model's files in memory, without the other files that its directory may contain."""

    contents: Mapping[str, bytes]
    digest: str

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the `MODEL_FILES` in `directory`."""
        contents = {name: (directory / name).read_bytes() for name in MODEL_FILES}
        return cls(contents, compute_model_digest(directory))


def log_trained_model(
    run: MlflowRun, model_directory: Path, dataset: Dataset, dataset_location: Location
) -> ValidationScore | None:
    """Score the model that `write_model` wrote to `model_directory`, and log it to `run`.

    `run` gets the model as `runs:/ID/model`, `dataset` as an input (hash and counts only), and the
    metrics of `ValidationScore.to_metrics`. `model_directory` gets `LINEAGE_FILE`, and then holds
    `TRAINED_MODEL_FILES`. It may be a staging directory: it is not read after this call returns.
    `dataset_location` is the directory or S3 prefix that the user gave, for `register --if-better`.

    MLflow writes are queued, and repeating the call logs no second model. Returns None, and logs no
    score, if `dataset` has too few validation teeth.
    """
    files = ModelFiles.from_directory(model_directory)
    write_lineage(model_directory, Lineage(run_key=run.key, model_digest=files.digest))
    record_dataset_location(dataset.cohort.fingerprint, dataset_location)
    try:
        score = ValidationScorer(dataset).score_model(Model.load(model_directory))
    except InsufficientValidationError:
        score = None
    timestamp_ms = int(1000 * time.time())

    def write(client: MlflowClient, run_id: str) -> None:
        from mlflow.entities import Metric

        dataset_input = _create_dataset_input(dataset)
        client.log_inputs(run_id, [dataset_input])
        logged_model = ensure_logged_model(client, client.get_run(run_id), files)
        metrics = [
            Metric(
                name,
                value,
                timestamp_ms,
                step=0,
                model_id=logged_model.model_id,
                dataset_name=dataset_input.dataset.name,
                dataset_digest=dataset_input.dataset.digest,
            )
            for name, value in (score.to_metrics() if score else {}).items()
        ]
        client.log_batch(run_id, metrics=metrics)

    run.enqueue_run_write(write)
    return score


def ensure_logged_model(client: MlflowClient, run: Run, files: ModelFiles) -> LoggedModel:
    """Return `run`'s logged model with `files`, uploading them as a pyfunc if it has none."""
    from mlflow.entities import LoggedModelOutput, LoggedModelStatus

    from raydent.registry.pyfunc_export import save_pyfunc

    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    candidates = client.search_logged_models([experiment_id], f"tags.digest = '{files.digest}'")
    logged_model = next(
        (model for model in candidates if model.source_run_id == run_id), None
    ) or client.create_logged_model(
        experiment_id, LOGGED_MODEL_NAME, run_id, {"digest": files.digest}, run.data.params
    )
    if logged_model.status == LoggedModelStatus.READY:
        return logged_model
    with tempfile.TemporaryDirectory(prefix="raydent-") as temporary_directory:
        model_directory = Path(temporary_directory, "model")
        model_directory.mkdir()
        for name, content in files.contents.items():
            (model_directory / name).write_bytes(content)
        pyfunc_directory = Path(temporary_directory, "pyfunc")
        save_pyfunc(model_directory, pyfunc_directory)
        upload_artifacts(client, pyfunc_directory, logged_model.artifact_location)
    client.log_outputs(run_id, [LoggedModelOutput(logged_model.model_id, step=0)])
    return client.finalize_logged_model(logged_model.model_id, "READY")


def _create_dataset_input(dataset: Dataset) -> DatasetInput:
    from mlflow import entities

    cohort = dataset.cohort
    counts = Counter((tooth.split, tooth.domain) for tooth in dataset.teeth)
    profile = {
        "num_rows": len(dataset.teeth),  # MLflow's UI displays this key.
        "patient_count": len({tooth.patient for tooth in dataset.teeth}),
        "tooth_counts": {
            split: {domain: counts[split, domain] for domain in cohort.domains} for split in SPLITS
        },
        "simulated": cohort.simulated,
    }
    return entities.DatasetInput(
        entities.Dataset(
            name=f"{cohort.default_tooth.kind_name}s",
            digest=cohort.fingerprint[:32],  # MLflow's limit is 36 characters.
            source_type="code",  # The only source type that needs no location.
            source=json.dumps({"tags": {"data_hash": cohort.fingerprint}}),
            profile=json.dumps(profile),
        ),
        [entities.InputTag("mlflow.data.context", "training")],
    )

"""`raydent train`."""

import os
from dataclasses import dataclass

from raydent.api.arguments import PathArgument, require_integers, to_optional_path
from raydent.distributed.resources import select_cluster_preset
from raydent.distributed.train_job import run_train_job
from raydent.model.pretrained import PretrainedModel
from raydent.model.settings import ModelSettings
from raydent.process_state import restore_process_state
from raydent.registry import resolve_model
from raydent.training.config import load_settings
from raydent.training.validation_score import ValidationScore


@dataclass(frozen=True)
class TrainedModel:
    """A model that was written. It can be passed wherever a model's path is expected."""

    location: str  # A directory or an S3 URI.
    settings: ModelSettings
    # Both are None if the model was already trained.
    run_id: str | None = None  # In MLflow. None if that was unreachable.
    validation: ValidationScore | None = None  # None with too few validation teeth.

    def __fspath__(self) -> str:
        return self.location


@restore_process_state()
def train_model(
    dataset: PathArgument,
    out: PathArgument,
    *,
    preset: str | None = None,
    config: PathArgument | None = None,
    autoencoder: str | None = None,
    translator: str | None = None,
    init_from: PathArgument | None = None,
    workers: int | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    storage: PathArgument | None = None,
) -> TrainedModel:
    """Train a model on `dataset` into `out`. The same call resumes an interrupted run.

    `config` is a YAML file that overrides `preset`. `init_from` is a model to fine-tune. `workers`
    counts Ray Train workers, and `storage` holds checkpoints on a cluster. Raises `RaydentError`
    for invalid settings, or if `out` holds another model and `overwrite` is False.
    """
    require_integers(1, workers=workers)
    source = None
    if init_from is not None:
        resolved_model = resolve_model(os.fspath(init_from))
        source = PretrainedModel.load(resolved_model.directory, resolved_model.version)
    settings = load_settings(
        preset or select_cluster_preset(),
        to_optional_path(config),
        source.metadata.settings if source else None,
        autoencoder=autoencoder,
        translator=translator,
        seed=seed,
    )
    run_id, score = run_train_job(
        os.fspath(dataset), os.fspath(out), settings, workers, overwrite, storage, source
    )
    return TrainedModel(os.fspath(out), settings, run_id, score)

"""Train a model through Ray Train, and write it to its output location."""

import os
from functools import partial
from pathlib import Path

from raydent.data.dataset import open_dataset
from raydent.distributed.launch import launch_training
from raydent.distributed.shared_storage import select_checkpoint_store
from raydent.errors import RaydentError
from raydent.model.model import NO_CHANGE_NOTICE
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import (
    create_model_metadata,
    find_model_metadata,
    recognize_model_files,
    write_model,
)
from raydent.model.settings import ModelSettings
from raydent.progress import print_message
from raydent.registry.lineage import LINEAGE_FILE, read_lineage
from raydent.storage import Location, is_remote, open_blob_store, open_output
from raydent.storage.blob_store import LocalBlobStore
from raydent.storage.lock import acquire_lock
from raydent.storage.s3 import S3BlobStore
from raydent.tracking.model_logging import TRAINED_MODEL_FILES, log_trained_model
from raydent.tracking.tracker import open_tracked_run
from raydent.training.recipe import build_stages, load_trained_model, train_model
from raydent.training.validation_score import ValidationScore


def run_train_job(
    dataset_location: Location,
    output_location: Location,
    settings: ModelSettings,
    worker_count: int | None = None,
    overwrite: bool = False,
    storage: Location | None = None,
    source: PretrainedModel | None = None,
) -> tuple[str | None, ValidationScore | None]:
    """Train a model into `output_location`, or resume an interrupted run.

    Training starts from `source`, if given. Checkpoints go below `storage`, or else beside the
    model. Returns the MLflow run's ID and the validation score, each None if it is unavailable or
    the model was already trained. Raises `RaydentError` if `output_location` holds another model
    and `overwrite` is False.
    """
    dataset = open_dataset(dataset_location)
    final_stage = build_stages(dataset, settings, source)[-1]
    source_records = source.list_source_records() if source else []
    target = open_blob_store(output_location)
    open_model_output = partial(
        open_output,
        output_location,
        "train",
        sources=[dataset.path / "radii.f32"],
        overwrite=overwrite,
        recognize_outputs=partial(_recognize_outputs, output_location),
    )
    message = f"{output_location}: another training is writing this; choose another --out"
    workspace, checkpoint_name = _get_workspace(output_location), f".{target.name}.training"
    checkpoints = (
        target.get_sibling(checkpoint_name)
        if is_remote(output_location)
        else LocalBlobStore(workspace / checkpoint_name)
    )
    with acquire_lock(select_checkpoint_store(checkpoints, storage), message, mode=0o700) as store:
        with open_model_output() as output:
            if not overwrite and (metadata := find_model_metadata(output_location)):
                if (
                    metadata.cohort != dataset.cohort
                    or not metadata.settings.is_equivalent(settings)
                    or metadata.source_models != source_records
                ):
                    raise RaydentError(
                        f"{output_location}: holds another model; choose another --out, "
                        "or pass --overwrite"
                    )
                print_message(
                    f"{output_location} is already trained on this data with these settings"
                )
                if store.is_occupied(final_stage.weights_name):  # Killed before the clean-up.
                    store.remove_all_blobs()
                return None, None
            output.require_replaceable(TRAINED_MODEL_FILES)
        parameters = {**settings.dump_active_settings(), "data_hash": dataset.cohort.fingerprint}
        if source:
            parameters |= {"init_from": source.version, "init_from_hash": source.weights_digest}
            for notice in source.list_notices(dataset.cohort):
                print_message(f"--init-from: {notice}")
        with open_tracked_run(workspace, target.name, parameters) as run:
            job = partial(train_model, settings=settings, source=source)
            run_name = f"train-{final_stage.key}"
            launch_training(job, dataset, store, run_name, worker_count, run.log_event)
            pipeline = load_trained_model(store, dataset, settings, source)
            if isinstance(store, S3BlobStore):
                store.verify_lease()
            with open_model_output() as output, output.stage_files() as directory:
                metadata = create_model_metadata(dataset, settings, source_records)
                write_model(directory, metadata, pipeline)
                score = log_trained_model(run, directory, dataset, dataset_location)
        store.remove_all_blobs()
    if run.run_id:
        print_message(f"The MLflow run is {run.run_id}")
    if score:
        print_message(f"The validation score is {score}")
    if pipeline.translator.is_identity():
        print_message(f"Warning: {NO_CHANGE_NOTICE}")
    return run.run_id, score


def _recognize_outputs(location: Location) -> dict[str, bool]:
    files = recognize_model_files(location)
    return files | {LINEAGE_FILE: True} if files and read_lineage(location) else files


def _get_workspace(output_location: Location) -> Path:
    """Return the directory for checkpoints and a fallback store: usually the model's parent."""
    if is_remote(output_location):
        return Path.cwd()
    directory = Path(output_location).resolve()
    if directory.is_dir() and (
        directory == Path.cwd() or directory.is_mount() or not os.access(directory.parent, os.W_OK)
    ):
        return directory
    return directory.parent

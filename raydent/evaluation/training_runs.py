"""Train the networks that an evaluation needs, unless they are in its cache."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from raydent.data.dataset import Dataset
from raydent.distributed.launch import launch_training
from raydent.distributed.shared_storage import select_checkpoint_store
from raydent.model.settings import ModelSettings
from raydent.records import compute_digest
from raydent.storage import Location
from raydent.storage.blob_store import LocalBlobStore
from raydent.storage.lock import acquire_lock
from raydent.tracking.tracker import open_tracked_run
from raydent.training import recipe
from raydent.training.stage_runner import StageRunner, is_stage_cached

CACHE_DIRECTORY_NAME = ".store"


def train_missing_stages(
    dataset: Dataset,
    classifier_settings: ModelSettings | None,
    recipes: Mapping[str, ModelSettings],
    output_directory: Path,
    worker_count: int | None,
    storage: Location | None,
) -> None:
    """Train `recipes` and any classifier into the stage cache, in one Ray Train run."""
    stages = [
        stage
        for model_settings in recipes.values()
        for stage in recipe.build_stages(dataset, model_settings)
    ]
    if classifier_settings:
        stages.append(recipe.build_classifier_stage(dataset, classifier_settings))
    cache = LocalBlobStore((output_directory / CACHE_DIRECTORY_NAME).resolve())
    if all(is_stage_cached(cache, stage) for stage in stages):
        return
    name = "reproduce" if recipes else "classifier"
    parameters: dict[str, object] = {"data_hash": dataset.cohort.fingerprint}
    for model_name, model_settings in recipes.items():
        parameters[_format_model_name(model_name)] = model_settings.dump_active_settings()
    if classifier_settings:
        parameters |= classifier_settings.model_dump(include={"seed", "classifier"})
    store = select_checkpoint_store(cache, storage)
    message = f"{store}: another evaluation is using this storage"
    with (
        nullcontext(cache) if store == cache else acquire_lock(store, message, mode=0o700) as store,
        open_tracked_run(output_directory, name, parameters) as run,
    ):
        job = partial(_train_networks, classifier_settings, dict(recipes))
        run_name = f"{name}-{compute_digest(repr([stage.key for stage in stages]))}"
        launch_training(job, dataset, store, run_name, worker_count, run.log_event)
        if store != cache:
            for stage in stages:
                cache.write_blob(stage.weights_name, store.read_blob(stage.weights_name) or b"")
            store.remove_all_blobs()


def _format_model_name(name: str) -> str:
    """Return `name` without the characters that MLflow rejects in a param or a metric."""
    return name.replace(" + ", "-")


def _train_networks(
    classifier_settings: ModelSettings | None,
    recipes: dict[str, ModelSettings],
    runner: StageRunner,
    dataset: Dataset,
) -> None:
    for name, model_settings in recipes.items():
        # Stage names repeat across models, and each needs a separate progress bar and loss curve.
        prefix = f"{_format_model_name(name)}/"
        recipe.train_model(replace(runner, event_prefix=prefix), dataset, model_settings)
    if classifier_settings:
        recipe.train_classifier(runner, dataset, classifier_settings)

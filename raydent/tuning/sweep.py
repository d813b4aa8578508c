"""Run a sweep on a dataset, and write its leaderboard and its best model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from raydent.data.dataset import Dataset, open_dataset
from raydent.distributed.launch import run_dataset_job
from raydent.distributed.ray_runtime import open_ray_session
from raydent.distributed.resources import ClusterResources
from raydent.distributed.shared_storage import select_checkpoint_store, share_dataset
from raydent.errors import RaydentError
from raydent.model.model import NO_CHANGE_NOTICE, SIMULATED_NOTICE
from raydent.model.serialization import write_model
from raydent.progress import print_message
from raydent.storage import Location, is_remote, open_blob_store
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.lock import acquire_lock
from raydent.tracking.tracker import MlflowWriteQueue
from raydent.training.recipe import build_stages, train_model
from raydent.training.stage_runner import is_stage_cached
from raydent.training.validation_score import ValidationScorer
from raydent.tuning.best_model import build_trial_model
from raydent.tuning.mlflow_logger import SweepLogger
from raydent.tuning.ranking import rank_trials
from raydent.tuning.results import SweepResult, format_trial_status, render_result_files
from raydent.tuning.search_space import SweepOptions, SweepSettings
from raydent.tuning.sweep_directory import (
    BEST_DIRECTORY_NAME,
    STATE_DIRECTORY_NAME,
    load_or_create_metadata,
    open_best_output,
    open_result_output,
)
from raydent.tuning.trial_resources import (
    allocate_trial_resources,
    are_trials_small,
    check_resource_request,
)
from raydent.tuning.trial_store import TrialRecord, TrialStore
from raydent.tuning.trial_weights import prune_weights


def run_sweep(
    sweep_settings: SweepSettings,
    options: SweepOptions,
    dataset_path: Location,
    output_location: Location,
    storage: Location | None = None,
) -> SweepResult:
    """Run trials until `output_location` has `options.trial_count`, and write the results.

    `storage` is the shared location for checkpoints. Raises `RaydentError` if `output_location`
    has a different sweep, or if there is no best trial.
    """
    check_resource_request(options)
    dataset = open_dataset(dataset_path)
    ValidationScorer(dataset)  # Rejects too few validation teeth before anything is written.
    build_stages(dataset, sweep_settings.base)  # Rejects settings that do not match the dataset.
    output_store = open_blob_store(output_location)
    metadata = load_or_create_metadata(
        output_store, sweep_settings, dataset.cohort.fingerprint, options.builtin_name
    )
    sweep_settings = metadata.search
    scorer = ValidationScorer(dataset, version=sweep_settings.score_version)
    identity_score_mm = (
        scorer.score_identity_mm() if sweep_settings.is_role_tuned("translator") else None
    )
    message = f"{output_location}: locked by another sweep; wait, or choose another --out"
    with (
        acquire_lock(
            output_store.get_child(STATE_DIRECTORY_NAME), message, mode=0o700
        ) as state_store,
        MlflowWriteQueue(
            Path.cwd() if is_remote(output_location) else Path(output_location)
        ) as write_queue,
    ):
        logger = SweepLogger(write_queue, metadata, output_store.name, identity_score_mm)
        with logger.parent_run.track_status():
            store = _open_checkpoint_store(state_store, storage, metadata.id)

            def handle_trial_update(trial: TrialRecord) -> None:
                logger.log_trial(trial)
                if trial.rungs or trial.failure:
                    print_message(format_trial_status(sweep_settings, trial))
                prune_weights(store, sweep_settings, trial_store.trials)

            trial_store = TrialStore(state_store, handle_trial_update, store)
            for trial in trial_store.trials:
                logger.log_trial(trial)
            try:
                _run_pending_trials(dataset, sweep_settings, store, trial_store, logger, options)
            finally:
                logger.mark_trials_killed(trial_store.trials)
            # A killed driver, or a worker that outlived the time budget, may have left weights.
            prune_weights(store, sweep_settings, trial_store.trials)
            result = SweepResult(
                rank_trials(sweep_settings, trial_store.trials),
                identity_score_mm,
                sweep_settings,
                best_model=f"{str(output_location).rstrip('/')}/{BEST_DIRECTORY_NAME}",
                pending_trial_count=len(trial_store.list_pending_trials(options.trial_count)),
            )
            _require_best_trial(result.ranked_trials, options)
            return _publish_results(result, dataset, dataset_path, store, output_store, logger)


def _open_checkpoint_store(state_store: Store, storage: Location | None, sweep_id: str) -> Store:
    store = select_checkpoint_store(state_store, storage)
    # An earlier sweep may have used the same output path, so the name has the sweep's ID.
    if store != state_store:
        store = store.get_sibling(f"raydent-{sweep_id}")
        if isinstance(store, LocalBlobStore):
            store.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return store


def _run_pending_trials(
    dataset: Dataset,
    sweep_settings: SweepSettings,
    store: Store,
    trial_store: TrialStore,
    logger: SweepLogger,
    options: SweepOptions,
) -> None:
    if not (pending_count := len(trial_store.list_pending_trials(options.trial_count))):
        return
    if trial_store.trials:
        total_count = max(options.trial_count, len(trial_store.trials))
        print_message(f"Resuming: {pending_count} of {total_count} trials remain")
    with open_ray_session(), share_dataset(dataset, store) as dataset_reference:
        # Ray must be imported inside the block.
        from raydent.distributed.trainer import run_training
        from raydent.tuning.trainable import run_trials

        cluster = ClusterResources.from_cluster()
        is_small = cluster.has_gpu and are_trials_small(sweep_settings, len(dataset.cohort.domains))
        resources = allocate_trial_resources(cluster, options, is_small)
        first_stage = build_stages(dataset, sweep_settings.base)[0]
        if not sweep_settings.is_role_tuned("autoencoder") and not is_stage_cached(
            store, first_stage
        ):
            train_autoencoder = partial(train_model, settings=sweep_settings.base, stage_count=1)
            job = partial(run_dataset_job, train_autoencoder, dataset_reference)
            run_name = f"autoencoder-{first_stage.key}"
            run_training(
                job, store, run_name, cluster.allocate_workers(), logger.parent_run.log_event
            )
        gpu_count = resources.gpus_per_worker * options.worker_count
        print_message(
            f"Running {pending_count} trials, {resources.max_concurrent_trials} at a time"
            + (f", with {gpu_count:g} GPU each" if gpu_count else "")
        )
        run_trials(dataset_reference, sweep_settings, store, trial_store, options, resources)


def _require_best_trial(ranked_trials: list[TrialRecord], options: SweepOptions) -> None:
    """A trial that did not finish can be the best only if the time budget ended the sweep."""
    states = {trial.state for trial in ranked_trials}
    if "failed" in states and not states & {"finished", "interrupted"}:
        raise RaydentError(f"no trial finished: {ranked_trials[-1].failure}")
    if not ranked_trials or not ranked_trials[0].rungs:
        raise RaydentError(
            f"time_budget_s={options.time_budget_s:g} expired before a trial was scored; "
            "raise it, or repeat the command to resume"
        )


def _publish_results(
    result: SweepResult,
    dataset: Dataset,
    dataset_location: Location,
    store: Store,
    output_store: Store,
    logger: SweepLogger,
) -> SweepResult:
    """Write the result files and then `best/`, and return `result` with that model's score."""
    files = render_result_files(result, SIMULATED_NOTICE if dataset.cohort.simulated else "")
    with open_result_output(output_store) as output:
        output.write_files(files)
    logger.log_results(result.best_trial, files)
    log_event = logger.get_trial_run(result.best_trial).log_event
    model = build_trial_model(dataset, result.sweep_settings, store, result.best_trial, log_event)
    with (
        open_best_output(output_store, [dataset.path / "radii.f32"]) as output,
        output.stage_files() as directory,
    ):
        write_model(directory, model.metadata, model.pipeline)
        score = logger.log_best_model(result.best_trial, directory, dataset, dataset_location)
    if model.pipeline.translator.is_identity():
        print_message(f"Warning: {NO_CHANGE_NOTICE}")
    return replace(result, validation_score=score)

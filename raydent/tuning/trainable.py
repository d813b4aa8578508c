"""Run a sweep's trials on Ray Tune. One Tune iteration is one rung."""

import logging
import math
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.search import ConcurrencyLimiter

from raydent.distributed.shared_storage import DatasetReference
from raydent.distributed.trainer import run_training
from raydent.errors import RaydentError
from raydent.storage.blob_store import Store
from raydent.training.process_group import DistributedContext
from raydent.training.reporter import LocalReporter
from raydent.training.stage_runner import StageRunner
from raydent.tuning.ranking import compute_objective
from raydent.tuning.scheduler import ResumableAshaScheduler
from raydent.tuning.search_space import SweepOptions, SweepSettings
from raydent.tuning.searcher import ResumableOptunaSearcher
from raydent.tuning.trial_resources import TrialResources
from raydent.tuning.trial_runner import TrialRunner
from raydent.tuning.trial_store import (
    RungResult,
    TrialRecord,
    TrialStore,
    format_checkpoint_name,
    read_trial,
)


@dataclass(frozen=True)
class _TrialContext:
    dataset: DatasetReference
    sweep_settings: SweepSettings
    store: Store
    resources: TrialResources


def run_trials(
    dataset: DatasetReference,
    sweep_settings: SweepSettings,
    store: Store,
    trial_store: TrialStore,
    options: SweepOptions,
    resources: TrialResources,
) -> None:
    """Run the pending trials, with checkpoints in `store`. Ray must be running.

    The trials that are running when `options.time_budget_s` expires become "interrupted".
    """
    trial_numbers = trial_store.list_pending_trials(options.trial_count)
    os.environ.update(
        # Tune's handler would wait for running steps, and then return as on success.
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        # Exposes the full resource demand to the autoscaler.
        TUNE_MAX_PENDING_TRIALS_PG=str(resources.max_concurrent_trials),
        RAY_AIR_NEW_OUTPUT="0",
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    allocation = resources.allocation
    if allocation.worker_count == 1:
        resource_request = {
            "CPU": float(allocation.cpus_per_worker),
            "GPU": resources.gpus_per_worker,
        }
    else:  # The trial only launches workers from the driver's node, and must not hold their CPUs.
        resource_request = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    ray_directory = ray.get_runtime_context().get_temp_dir()
    with tempfile.TemporaryDirectory(prefix="raydent-", dir=ray_directory) as temporary_directory:
        context = _TrialContext(dataset, sweep_settings, store, resources)
        trainable = tune.with_parameters(_SweepTrainable, context=context)
        tune.Tuner(
            tune.with_resources(trainable, resource_request),
            tune_config=tune.TuneConfig(
                search_alg=ConcurrencyLimiter(
                    ResumableOptunaSearcher(
                        sweep_settings, trial_store, trial_numbers, options.initial_points
                    ),
                    resources.max_concurrent_trials,
                ),
                scheduler=ResumableAshaScheduler(sweep_settings, trial_store),
                num_samples=len(trial_numbers),
                time_budget_s=options.time_budget_s,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=temporary_directory,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=3),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    for trial in trial_store.trials:
        if trial.state == "running":
            trial_store.update_trial(trial.number, state="interrupted")


class _SweepTrainable(tune.Trainable):
    """All durable state is in the store, so a new actor can replace one that is killed."""

    def setup(self, config: dict[str, Any], context: _TrialContext) -> None:  # type: ignore[override]
        self._context = context
        self._trial_runner: TrialRunner | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        trial = read_trial(self._context.store, self.config["number"])
        assert trial
        is_distributed = self._context.resources.allocation.worker_count > 1
        try:
            rung = self._run_on_workers(trial) if is_distributed else self._run_in_process(trial)
        except RaydentError as error:  # Tune would retry an exception, to no effect.
            return {"objective": math.inf, "failure": str(error)}
        except torch.OutOfMemoryError:
            self._trial_runner = None  # Frees its tensors for the actor's next trial.
            failure = (
                f"out of GPU memory with gpu={self._context.resources.gpus_per_worker:g}; raise "
                "it in resources_per_trial or lower the batch size, and repeat the command"
            )
            return {"objective": math.inf, "failure": failure}
        objective = compute_objective(self._context.sweep_settings, rung)
        return {"objective": objective, "failure": "", "rung": rung.model_dump_json()}

    def _run_in_process(self, trial: TrialRecord) -> RungResult:
        """One worker needs no Ray Train, whose start-up takes longer than many rungs."""
        context = self._context
        if self._trial_runner is None:
            self._trial_runner = TrialRunner(context.dataset.load_dataset(), context.sweep_settings)
        device = torch.device("cuda" if context.resources.allocation.use_gpu else "cpu")
        checkpoint_name = format_checkpoint_name(trial.number, "checkpoint")
        reporter = LocalReporter(store=context.store, checkpoint_name=checkpoint_name)
        runner = StageRunner(context.store, DistributedContext(device=device), reporter)
        return self._trial_runner.run_trial_rung(runner, trial)

    def _run_on_workers(self, trial: TrialRecord) -> RungResult:
        """Workers exist for one rung, so none is left running when ASHA stops the trial."""
        context = self._context
        job = partial(_run_worker_rung, context.dataset, context.sweep_settings, trial)
        run_name = f"trial-{trial.id}-rung-{len(trial.rungs)}"
        run_training(job, context.store, run_name, context.resources.allocation, lambda _: None)
        content = context.store.read_blob(format_checkpoint_name(trial.number, "rung"))
        return RungResult.model_validate_json(content or b"")


def _run_worker_rung(
    dataset: DatasetReference,
    sweep_settings: SweepSettings,
    trial: TrialRecord,
    runner: StageRunner,
) -> None:
    rung = TrialRunner(dataset.load_dataset(), sweep_settings).run_trial_rung(runner, trial)
    if runner.context.rank == 0:
        runner.cache.write_blob(
            format_checkpoint_name(trial.number, "rung"), rung.model_dump_json().encode()
        )

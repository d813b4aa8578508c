"""`raydent sweep`."""

import os
from dataclasses import replace

from raydent.api.arguments import PathArgument, require_integers, to_local_path, to_optional_path
from raydent.distributed.resources import select_cluster_preset
from raydent.process_state import restore_process_state
from raydent.training.config import load_settings
from raydent.tuning import sweep
from raydent.tuning.results import SweepResult
from raydent.tuning.sweep_file import read_sweep_file


@restore_process_state()
def run_sweep(
    file: PathArgument,
    dataset: PathArgument,
    out: PathArgument,
    *,
    trials: int | None = None,
    preset: str | None = None,
    config: PathArgument | None = None,
    workers: int = 1,
    parallel: int | None = None,
    storage: PathArgument | None = None,
) -> SweepResult:
    """Search the space in `file`, a YAML file or a shipped sweep's name, and write to `out`.

    The result's `best_model` is the location of the best trial's model. The same call resumes an
    interrupted sweep. `workers` is per trial, and `parallel` limits the concurrent trials. Raises
    `RaydentError` if `file` is invalid, or if no trial yields a model.
    """
    require_integers(1, trials=trials, workers=workers, parallel=parallel)
    config_path = to_optional_path(config)
    settings = load_settings(preset or select_cluster_preset(), config_path)
    sweep_settings, options = read_sweep_file(to_local_path(file), settings, config_path)
    options = replace(
        options,
        trial_count=trials or options.trial_count,
        worker_count=workers,
        max_concurrent_trials=parallel,
    )
    return sweep.run_sweep(sweep_settings, options, os.fspath(dataset), os.fspath(out), storage)

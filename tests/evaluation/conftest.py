import contextlib
from types import SimpleNamespace

import pytest

from raydent.evaluation import simulated_tasks, training_runs
from raydent.training.reporter import LocalReporter
from raydent.training.stage_runner import StageRunner


@pytest.fixture(scope="module")
def started_stages():
    """Train in this process instead of under Ray, and list the stages as they start."""
    stage_names = []

    def record_stage_start(event):
        if event.step == 0:
            stage_names.append(event.stage)

    def launch_without_ray(job, dataset, store, *_):
        job(StageRunner(store, reporter=LocalReporter(record_stage_start)), dataset)

    untracked = contextlib.nullcontext(SimpleNamespace(log_event=None))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_runs, "launch_training", launch_without_ray)
        patch.setattr(training_runs, "open_tracked_run", lambda *_: untracked)
        patch.setattr(simulated_tasks, "TASK_TOOTH_COUNT", 50)
        yield stage_names

from types import SimpleNamespace

import pytest

from raydent.storage.blob_store import LocalBlobStore
from raydent.tuning.scheduler import ResumableAshaScheduler
from raydent.tuning.search_space import AshaSettings, SweepSettings
from raydent.tuning.trial_store import TrialStore
from tests.tuning.records import make_rung


def run_scheduler(sweep_settings, store, rungs_by_trial):
    """Report each trial's rungs until it is stopped, restarting the scheduler for every result."""
    for trial_number, rungs in enumerate(rungs_by_trial):
        TrialStore(store).add_trial({})
        tune_trial = SimpleNamespace(config={"number": trial_number})
        for rung in rungs:
            scheduler = ResumableAshaScheduler(sweep_settings, TrialStore(store))
            result = {"failure": "", "rung": rung.model_dump_json()}
            if scheduler.on_trial_result(None, tune_trial, result) == scheduler.STOP:
                break
    return [trial.state for trial in TrialStore(store).trials]


@pytest.mark.parametrize(
    ("options", "expected_states"),
    [
        ({}, ["finished", "stopped", "finished", "stopped"]),
        ({"asha": AshaSettings(rungs=1)}, ["finished"] * 4),
        ({"mode": "max"}, ["finished", "stopped", "stopped", "stopped"]),
        ({"metric": "validation_loss"}, ["finished", "finished", "finished", "finished"]),
    ],
)
def test_scheduler_restores_scores_after_restart(tiny_settings, tmp_path, options, expected_states):
    rungs_by_trial = [
        [make_rung(score, validation_loss=1 - trial_number / 10) for score in scores]
        for trial_number, scores in enumerate([(3, 2, 1), (4, 0, 0), (2, 1, 2), (1, 5, 0)])
    ]
    sweep_settings = SweepSettings(base=tiny_settings, space={}, **options)
    assert (
        run_scheduler(sweep_settings, LocalBlobStore(tmp_path), rungs_by_trial) == expected_states
    )


def test_validation_loss_decides_only_between_equal_scores(tiny_settings, tmp_path):
    results = [(0.2, 0.97), (0.2, 0.99), (0.2, 0.9), (0.2, None), (0.200001, 0), (0.199999, 1e9)]
    states = run_scheduler(
        SweepSettings(base=tiny_settings, space={}),
        LocalBlobStore(tmp_path),
        [[make_rung(*result)] for result in results],
    )
    assert states == ["running", "stopped", "running", "stopped", "stopped", "running"]


@pytest.mark.parametrize(
    ("status", "expected_state"), [("ERROR", "running"), ("RUNNING", "failed")]
)
def test_scheduler_fails_trial_only_after_last_retry(
    tiny_settings, tmp_path, status, expected_state
):
    trial_store = TrialStore(LocalBlobStore(tmp_path))
    trial_store.add_trial({})
    tune_trial = SimpleNamespace(config={"number": 0}, status=status, ERROR="ERROR", get_error=str)
    sweep_settings = SweepSettings(base=tiny_settings, space={})
    ResumableAshaScheduler(sweep_settings, trial_store).on_trial_error(None, tune_trial)
    assert (trial_store.trials[0].state, trial_store.list_pending_trials(1)) == (
        expected_state,
        [0],
    )

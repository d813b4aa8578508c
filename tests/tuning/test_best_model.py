"""`best/`, the weights that a sweep keeps for it, and sweeps of earlier versions."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import raydent
from raydent.distributed import resources
from raydent.distributed.ray_runtime import open_ray_session
from raydent.storage.blob_store import LocalBlobStore
from raydent.training.config import apply_overrides
from raydent.training.stage_runner import StageRunner
from raydent.training.validation_score import ValidationScorer
from raydent.tuning import best_model
from raydent.tuning.ranking import rank_trials
from raydent.tuning.results import list_summary_lines
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.sweep_file import read_sweep_file
from raydent.tuning.trial_store import read_trial
from raydent.tuning.trial_weights import format_weights_name, prune_weights
from tests.tuning.records import make_trial


def assert_equal_weights(first, second):
    torch.testing.assert_close(first.pipeline.state_dict(), second.pipeline.state_dict())


def test_weights_are_kept_only_while_a_trial_can_be_the_best(tiny_settings, tmp_path):
    sweep_settings, store = SweepSettings(base=tiny_settings, space={}), LocalBlobStore(tmp_path)
    trials = [
        make_trial(0, "finished", 9, 9, 5),
        make_trial(1, "stopped", 1, 1),
        make_trial(2, "finished", 8, 8, 4),
        make_trial(3, "finished", 7, 7, 4),
        make_trial(4, "running", 2, 2),
        make_trial(5, "failed", 1, 1),
    ]
    assert [trial.number for trial in rank_trials(sweep_settings, trials)] == [2, 3, 0, 1, 4, 5]
    for trial in trials:
        for rung_count in (1, 2, 3):
            store.write_blob(format_weights_name(trial.number, rung_count), b"weights")
    prune_weights(store, sweep_settings, trials)
    # An unterminated trial's worker writes the next rung's weights before its record has the rung.
    expected = [(2, 3), (4, 2), (4, 3), (5, 2), (5, 3)]
    assert sorted(store.find_names("*")) == [format_weights_name(*pair) for pair in expected]


def test_interrupted_trial_outranks_finished_trial_with_worse_score(tiny_settings):
    trials = [
        make_trial(0, "finished", 5, 5, 5),
        make_trial(1, "interrupted"),
        make_trial(2, "interrupted", 5),
        make_trial(3, "interrupted", 5, 4),
        make_trial(4, "stopped", 6),
    ]
    ranked_trials = rank_trials(SweepSettings(base=tiny_settings, space={}), trials)
    assert [trial.number for trial in ranked_trials] == [3, 0, 2, 4, 1]


@pytest.fixture
def logical_gpu_ray(monkeypatch):
    """Run Ray with one logical GPU, which the driver counts as usable."""
    environment = dict(os.environ)
    cuda = SimpleNamespace(is_available=lambda: True)
    monkeypatch.setattr(resources, "torch", SimpleNamespace(cuda=cuda))
    with open_ray_session(num_cpus=2, num_gpus=1):
        yield
    os.environ.clear()
    os.environ.update(environment)


def test_trials_share_gpu_and_best_model_survives_time_budget_and_extension(
    logical_gpu_ray, dataset, tiny_config, make_model, tmp_path, monkeypatch
):
    import ray
    from ray.tune.stopper import timeout

    from raydent.tuning import trainable

    output, expiry_marker, path = tmp_path / "out", tmp_path / "expired", tmp_path / "sweep.yaml"

    class CpuTrainable(trainable._SweepTrainable):
        """Records its GPU, trains on the CPU, and waits at the last rung for the time budget."""

        def _run_in_process(self, trial):
            assigned = ray.get_runtime_context().get_assigned_resources()
            gpu_fraction = max(value for name, value in assigned.items() if name.startswith("GPU"))
            (tmp_path / f"gpu-{trial.number}").write_text(f"{gpu_fraction} of {ray.get_gpu_ids()}")
            while trial.rungs and not expiry_marker.exists():
                time.sleep(0.1)
            context = self._context
            allocation = replace(context.resources.allocation, use_gpu=False)
            self._context = replace(
                context, resources=replace(context.resources, allocation=allocation)
            )
            return super()._run_in_process(trial)

    def get_time_s():
        """Exceed the budget when both trials have a score, which needs them to run at once."""
        trials = [read_trial(LocalBlobStore(output / "state"), number) for number in (0, 1)]
        if all(trial and trial.rungs for trial in trials):
            expiry_marker.touch()
        return time.time() + 600 * expiry_marker.exists()

    def run_sweep(trial_count):
        result = raydent.run_sweep(
            path, dataset.path, output, trials=trial_count, config=tiny_config, parallel=2
        )
        model = raydent.load(result.best_model)
        scorer, rung = ValidationScorer(dataset), result.best_trial.rungs[-1]
        assert scorer.score_model(model).score_mm == pytest.approx(rung.translation_score_mm)
        reconstruction_mm = scorer.score_reconstruction_mm(model.pipeline.autoencoder, "cpu")
        assert reconstruction_mm == pytest.approx(rung.parts["reconstruction_mm"])
        return result, model

    monkeypatch.setattr(trainable, "_SweepTrainable", CpuTrainable)
    monkeypatch.setattr(timeout, "time", SimpleNamespace(time=get_time_s))
    monkeypatch.setattr(best_model, "launch_training", lambda *_: pytest.fail("retrained"))
    path.write_text(
        "space: {vfnet.code_size: [8, 48], ddib.width: [16, 32]}\n"
        "settings: {vfnet: {code_size: 8}}\n"
        "points_to_evaluate: [{ddib.width: 32}, {vfnet.code_size: 48}]\n"
        "asha: {rungs: 2}\nmetric: reconstruction_mm\ntime_budget_s: 300"
    )
    result, _ = run_sweep(2)
    assert {(tmp_path / f"gpu-{number}").read_text() for number in (0, 1)} == {"0.5 of [0]"}
    assert result.best_trial.state == "interrupted" and len(result.best_trial.rungs) == 1
    assert list_summary_lines(result)[-1].endswith("after only 25% of its steps")

    result, model = run_sweep(3)
    assert (result.best_trial.number, result.pending_trial_count) == (2, 0)
    assert_equal_weights(model, raydent.load(make_model(model.metadata.settings)))
    assert [file.name for file in output.glob("state/*.weights")] == [format_weights_name(2, 2)]


def test_sweep_of_version_0_3_gets_best_model_under_its_builtin_name(
    dataset, tiny_config, vfnet_settings, make_model, tmp_path, monkeypatch, capsys
):
    """The files have the keys that 0.3.0 wrote, whose default autoencoder was `vfnet`."""
    search = read_sweep_file(Path("diffusion"), vfnet_settings)[0]
    stored_search = search.model_dump(
        exclude={"metric": ..., "mode": ..., "score_version": ..., "base": {"grid", "unet"}}
    )
    point = search.initial_parameters | {"ddib.width": 32}
    rung = {"score_mm": 0.2, "parts": {"gap_mm": 0.2, "move_mm": 0}, "curves": []}
    rungs = [rung | {"steps": 1, "cpu_s": 1, "when": 1}] * 3
    (tmp_path / "state").mkdir()
    for name, content in {
        "sweep.json": {
            "id": "0.3.0",
            "data_hash": dataset.cohort.fingerprint,
            "search": stored_search,
        },
        "state/trial-0000.json": {"number": 0, "point": point, "state": "finished", "rungs": rungs},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))
    monkeypatch.setattr(
        best_model, "launch_training", lambda job, data, store, *_: job(StageRunner(store), data)
    )
    expected = raydent.load(make_model(apply_overrides(vfnet_settings, {"ddib": {"width": 32}})))
    for expects_training in (True, False):
        result = raydent.run_sweep(
            "diffusion", dataset.path, tmp_path, trials=1, config=tiny_config
        )
        assert ("training it again" in capsys.readouterr().err) == expects_training
        assert_equal_weights(raydent.load(result.best_model), expected)
        assert result.identity_score_mm == ValidationScorer(dataset, version=1).score_identity_mm()
    for name in ("age", "joint"):
        with pytest.raises(raydent.RaydentError, match="a sweep with different settings"):
            raydent.run_sweep(name, dataset.path, tmp_path, trials=1, config=tiny_config)

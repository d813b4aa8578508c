"""End-to-end tests of `raydent sweep` on a local Ray instance."""

import csv
import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch

import raydent
from raydent.registry.lineage import read_lineage
from raydent.storage import open_blob_store
from raydent.tracking.mlflow_client import ensure_experiment, open_client
from raydent.training.config import load_settings

SPACE = """
trials: 5
asha: {rungs: 2, reduction: 3}
space:
  vfnet.code_size: [8, 24, 48]
  vfnet.training.learning_rate: {low: 0.001, high: 0.05, log: true}
"""


@pytest.fixture(scope="module")
def make_arguments(dataset, tiny_config, tmp_path_factory):
    def build_arguments(output_location, *extra_arguments, space=SPACE):
        file = tmp_path_factory.mktemp("space") / "space.yaml"
        file.write_text(space)
        return [
            "sweep",
            file,
            dataset.path,
            "--out",
            output_location,
            "--config",
            tiny_config,
            *extra_arguments,
        ]

    return build_arguments


@pytest.fixture(scope="module")
def uninterrupted_output(cli, make_arguments, tmp_path_factory):
    output_location = tmp_path_factory.mktemp("uninterrupted")
    result = cli(*make_arguments(output_location, "--parallel", 1))
    assert result.returncode == 0, result.stderr
    return output_location


def read_leaderboard(output_location):
    rows = csv.DictReader((output_location / "leaderboard.csv").read_text().splitlines())
    return [{name: row[name] for name in row if name != "cpu_s"} for row in rows]


def load_mlflow_runs(output_location):
    client = open_client()
    experiment_ids = [ensure_experiment(client)]
    (parent,) = client.search_runs(experiment_ids, f"run_name = '{output_location.name}'")
    trial_filter = f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    return client, parent, client.search_runs(experiment_ids, trial_filter)


def test_sweep_stops_poor_trials_and_writes_best_settings(uninterrupted_output):
    rows = read_leaderboard(uninterrupted_output)
    finished = [row for row in rows if row["state"] == "finished"]
    assert len(rows) == 5 and 1 <= len(finished) < 5
    assert {row["steps"] for row in rows if row not in finished} == {"7"}
    assert float(rows[0]["score_mm"]) == min(float(row["score_mm"]) for row in finished)
    best = load_settings("quick", uninterrupted_output / "best.yaml").vfnet
    assert str(best.training.learning_rate) == rows[0]["vfnet.training.learning_rate"]
    assert not list(uninterrupted_output.glob("state/*.autoencoder"))


def test_trial_runs_nest_under_sweep_run_without_patient_ids(uninterrupted_output, dataset):
    client, parent, trials = load_mlflow_runs(uninterrupted_output)
    scores = {
        row["trial_id"]: float(row["score_mm"]) for row in read_leaderboard(uninterrupted_output)
    }
    logged_scores = {run.data.tags["trial_id"]: run.data.metrics["score_mm"] for run in trials}
    assert logged_scores == pytest.approx(scores, abs=1e-6)
    for run in trials:
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert run.data.params["data_hash"] == dataset.cohort.fingerprint
        assert run.data.params["seed"] == "0" and run.data.tags["raydent_version"]
    (best,) = [
        run for run in trials if run.data.tags["trial_id"] == parent.data.tags["best_trial_id"]
    ]
    assert len(client.get_metric_history(best.info.run_id, "vfnet/validation")) == 2
    files = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert files == {"best.yaml", "leaderboard.csv", "progress.png", "settings.png"}
    all_content = b"".join(
        path.read_bytes() for path in uninterrupted_output.rglob("*") if path.is_file()
    )
    assert not any(tooth.patient.encode() in all_content for tooth in dataset.teeth)


def test_best_model_is_what_train_gives_and_links_to_its_trial(uninterrupted_output, make_model):
    best_directory = uninterrupted_output / "best"
    model = raydent.load(best_directory)
    expected = raydent.load(make_model(model.metadata.settings))
    torch.testing.assert_close(model.pipeline.state_dict(), expected.pipeline.state_dict())
    assert len(list(uninterrupted_output.glob("state/*.weights"))) == 1
    best_row = read_leaderboard(uninterrupted_output)[0]
    assert str(model.metadata.settings.vfnet.code_size) == best_row["vfnet.code_size"]

    _, parent, trials = load_mlflow_runs(uninterrupted_output)
    (best_run,) = [run for run in trials if "ddib.width" in run.data.params]
    assert best_run.data.tags["trial_id"] == best_row["trial_id"]
    assert best_run.data.tags["raydent_key"] == read_lineage(best_directory).run_key
    assert best_run.inputs.dataset_inputs and len(best_run.outputs.model_outputs) == 1
    for name in ("validation_score_mm", "validation_baseline_mm"):
        assert parent.data.metrics[name] == best_run.data.metrics[name]
    for key in ("vfnet.code_size", "vfnet.training.learning_rate"):
        assert parent.data.tags[f"best.{key}"] == best_row[key] and key not in parent.data.params
    blocks = {key.partition(".")[0] for run in trials for key in run.data.params}
    assert blocks == {"seed", "data_hash", "autoencoder", "translator", "vfnet", "ddib"}


def is_trial_process(process):
    """Ray's process title names the trainable or its wrapper, depending on the current task."""
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline()).startswith(
            ("ray::_SweepTrainable", "ray::ResourceTrainable")
        )
    return False


@pytest.mark.extended
def test_resumed_sweep_matches_uninterrupted_sweep(
    cli, make_arguments, uninterrupted_output, tmp_path
):
    command = [
        sys.executable,
        "-m",
        "raydent",
        *map(str, make_arguments(tmp_path, "--parallel", 1)),
    ]
    driver = psutil.Popen(command, stderr=subprocess.DEVNULL)

    def wait_for_trial_score(trial_number):
        """Wait until `trial_number` has a score, and return the driver's descendant processes."""
        record_path = tmp_path / "state" / f"trial-{trial_number:04d}.json"
        while not (record_path.exists() and json.loads(record_path.read_text())["rungs"]):
            assert driver.poll() is None
            time.sleep(0.02)
        return driver.children(recursive=True)

    try:
        workers = [child for child in wait_for_trial_score(0) if is_trial_process(child)]
        assert workers
        workers[0].kill()
        wait_for_trial_score(2)
    finally:
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        driver.wait()
    assert not (tmp_path / "best.yaml").exists()

    result = cli(*command[3:])
    assert result.returncode == 0 and "Resuming" in result.stderr, result.stderr
    assert "Trial 0001" not in result.stderr
    assert read_leaderboard(tmp_path) == read_leaderboard(uninterrupted_output)
    assert (
        read_lineage(tmp_path / "best").model_digest
        == read_lineage(uninterrupted_output / "best").model_digest
    )
    client, parent, trials = load_mlflow_runs(tmp_path)
    assert sorted(run.data.tags["trial_id"] for run in trials) == [
        f"{number:04d}" for number in range(5)
    ]
    assert {run.info.status for run in [parent, *trials]} == {"FINISHED"}
    for run in trials:
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "score_mm")]
        assert steps in ([1], [1, 3])


def test_sweep_rejects_output_directory_with_different_settings(
    cli, make_arguments, uninterrupted_output
):
    expected_rows = read_leaderboard(uninterrupted_output)
    result = cli(*make_arguments(uninterrupted_output, space=SPACE.replace("24", "32")))
    assert result.returncode == 1 and "contains a sweep with different settings" in result.stderr
    assert read_leaderboard(uninterrupted_output) == expected_rows


def test_sweep_rejects_unknown_key_before_writing_output(cli, make_arguments, tmp_path):
    result = cli(*make_arguments(tmp_path / "out", space=SPACE.replace("code_size", "codesize")))
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1
    assert "did you mean vfnet.code_size" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.extended
def test_trial_score_is_independent_of_worker_count(
    cli, make_arguments, uninterrupted_output, tmp_path
):
    result = cli(*make_arguments(tmp_path, "--workers", 2, "--trials", 1))
    assert result.returncode == 0, result.stderr
    (two_worker_row,), (one_worker_row,) = (
        read_leaderboard(tmp_path),
        [row for row in read_leaderboard(uninterrupted_output) if row["trial_id"] == "0000"],
    )
    assert two_worker_row["steps"] == one_worker_row["steps"] == "20"
    assert float(two_worker_row["score_mm"]) == pytest.approx(
        float(one_worker_row["score_mm"]), abs=2e-6
    )


def test_sweep_on_s3_shares_autoencoder_and_continues_after_failed_trial(
    cli, make_arguments, s3, tmp_path
):
    space = "{asha: {rungs: 1}, space: {ddib.training.learning_rate: [1.0e+30]}}"
    result = cli(*make_arguments(s3, "--trials", 2, space=space), cwd=tmp_path)
    assert result.returncode == 0 and "Trial 0001 failed: training diverged" in result.stderr, (
        result
    )
    output_store = open_blob_store(s3)
    assert len([name for name in output_store.list_etags() if name.endswith(".done")]) == 1
    assert b"learning_rate: 0.002" in output_store.read_blob("best.yaml")
    assert raydent.load(f"{s3}/best").metadata.settings.ddib.training.learning_rate == 0.002
    runs = sorted(load_mlflow_runs(output_store)[2], key=lambda run: run.data.tags["trial_id"])
    assert [run.info.status for run in runs] == ["FINISHED", "FAILED"]
    metrics = runs[0].data.metrics
    assert metrics["validation_score_mm"] == pytest.approx(metrics["score_mm"], abs=1e-6)
    row = next(csv.DictReader(output_store.read_blob("leaderboard.csv").decode().splitlines()))
    baseline_mm = metrics["validation_baseline_mm"]
    assert float(row["validation_baseline_mm"]) == pytest.approx(baseline_mm, abs=1e-6)
    assert f"doing nothing scores {baseline_mm:.5f} mm" in result.stderr

import time

import pytest

from raydent.directories import get_data_directory
from raydent.tracking import tracker
from raydent.tracking.mlflow_client import ensure_experiment, open_client
from raydent.tracking.tracker import open_tracked_run
from raydent.training.reporter import ProgressEvent


def create_event(step):
    return ProgressEvent("vfnet", step, 9, {"loss": 1 / step})


def read_run_and_steps(name, directory=None):
    client = open_client(directory)
    (run,) = client.search_runs([ensure_experiment(client)], f"run_name = '{name}'")
    history = client.get_metric_history(run.info.run_id, "vfnet/loss")
    return run, sorted({point.step for point in history})


def test_interrupted_run_resumes_as_same_mlflow_run(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory, parameters = tmp_path / "runs %41?", {"vfnet": {"width": 8}}
    with pytest.raises(KeyboardInterrupt), open_tracked_run(directory, "model", parameters) as run:
        run.log_event(create_event(1))
        raise KeyboardInterrupt
    assert read_run_and_steps("model")[0].info.status == "KILLED"
    with open_tracked_run(directory, "model", parameters) as run:
        run.log_event(create_event(2))
    run, steps = read_run_and_steps("model")
    assert (run.info.status, run.data.params, steps) == ("FINISHED", {"vfnet.width": "8"}, [1, 2])
    assert list(tmp_path.iterdir()) == [get_data_directory()]
    with open_tracked_run(directory, "model", parameters) as repeated_run:
        pass
    assert repeated_run.run_id not in (None, run.info.run_id)


def test_unwritable_data_directory_falls_back_to_output_directory(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()  # Mode bits do not restrict root.
    monkeypatch.setenv("RAYDENT_HOME", str(tmp_path / "file" / "home"))
    directory = tmp_path / "runs %41?"
    with open_tracked_run(directory, "model", {}) as run:
        run.log_event(create_event(1))
    assert f"is not writable, so MLflow's files go to {directory}" in capsys.readouterr().err
    assert read_run_and_steps("model", directory)[1] == [1]


def test_runs_go_to_a_new_experiment_after_deletion(client, tmp_path):
    for expected_name in ("raydent-2", "raydent-3"):
        client.delete_experiment(ensure_experiment(client))
        with open_tracked_run(tmp_path, "model", {}) as run:
            run.log_event(create_event(1))
        stored_run, steps = read_run_and_steps("model")
        experiment = client.get_experiment(stored_run.info.experiment_id)
        assert (experiment.name, steps) == (expected_name, [1])


def test_server_outage_loses_no_metrics(mlflow_server, tmp_path, monkeypatch, capsys):
    uri, processes = mlflow_server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(tracker, "_RETRY_INTERVAL_S", 0.1)
    with open_tracked_run(tmp_path, "outage", {}) as run:
        run.log_event(create_event(1))
        try:
            for process in processes:
                process.suspend()
            run.log_event(create_event(2))
            while "MLflow cannot record this run, which continues" not in capsys.readouterr().err:
                time.sleep(0.1)
            run.log_event(create_event(3))
        finally:
            for process in processes:
                process.resume()
            monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    run, steps = read_run_and_steps("outage")
    assert (run.info.status, steps) == ("FINISHED", [1, 2, 3])
    assert not list(tmp_path.iterdir())


def test_unreachable_server_does_not_stop_training(unreachable_server, tmp_path, capsys):
    with open_tracked_run(tmp_path, "model", {}) as run:
        for step in range(1, 1000):
            run.log_event(create_event(step))
    messages = capsys.readouterr().err
    assert len(messages.splitlines()) == 2 and "incomplete" in messages and "secret" not in messages

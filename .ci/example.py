"""Run examples/scans_to_champion.py against a real `mlflow server`, and check the lineage.

Usage: python example.py SCRIPT [ARGUMENT...], in a network namespace of its own.
"""

import io
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import joblib  # noqa: F401  Like threadpoolctl, it sets a variable on import.
import psutil
import threadpoolctl  # noqa: F401

import raydent

SERVER_PORT = 5000
STARTUP_TIMEOUT_S = 300


@contextmanager
def run_mlflow_server() -> Iterator[str]:
    """Yield the URI of a server on loopback, with its store in the working directory."""
    options = f"--port {SERVER_PORT} --workers 1 --backend-store-uri sqlite:///server.db"
    with Path("server.log").open("w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", "mlflow", "server", *options.split()],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_S
        while not is_listening(SERVER_PORT):
            assert server.poll() is None, Path("server.log").read_text()
            assert time.monotonic() < deadline, "the MLflow server did not start"
            time.sleep(0.3)
        yield f"http://127.0.0.1:{SERVER_PORT}"
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def is_listening(port: int) -> bool:
    """Return whether `port` accepts connections on loopback."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get_process_state() -> set[tuple[object, object]]:
    """Return the signal handlers and the variables, except the token that Ray has to keep."""
    handlers = {(number, signal.getsignal(number)) for number in signal.valid_signals()}
    return handlers | {item for item in os.environ.items() if item[0] != "RAY_AUTH_TOKEN"}


def check_lineage(variables: dict[str, Any], output: str) -> None:
    """Check the script's global `variables` and its `output` against the server's records."""
    from mlflow import MlflowClient

    client, sweep = MlflowClient(), variables["sweep"]
    name, number = variables["prediction"].model_version.split("/")
    version = client.get_model_version_by_alias(name, "champion")
    assert str(version.version) == number
    trial_run = client.get_run(version.run_id)
    assert trial_run.data.tags["trial_id"] == sweep.best_trial.id
    assert f"{name}/{number} answered: trial {sweep.best_trial.id}, run {version.run_id}" in output

    # No retraining: the server has only the sweep's runs, and the version has the trial's weights.
    sweep_run_id = trial_run.data.tags["mlflow.parentRunId"]
    runs = client.search_runs([trial_run.info.experiment_id])
    assert len(runs) == 1 + len(sweep.ranked_trials)
    assert {r.data.tags.get("mlflow.parentRunId", r.info.run_id) for r in runs} == {sweep_run_id}
    registered, best = raydent.load(f"models:/{name}/{number}"), raydent.load(sweep.best_model)
    assert registered.compute_weights_digest() == best.compute_weights_digest()
    served = variables["prediction"]
    local = best.predict_change(
        variables["scans"] / variables["test_file"], served.to, source=served.source
    )
    assert abs(served.mesh.vertices - local.mesh.vertices).max() < 1e-3 < abs(local.change_mm).max()


def main() -> None:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    sys.argv = sys.argv[1:]
    with run_mlflow_server() as os.environ["MLFLOW_TRACKING_URI"]:
        initial_state = get_process_state()
        with redirect_stdout(io.StringIO()) as output:
            variables = runpy.run_path(sys.argv[0], run_name="__main__")
        print(output.getvalue(), end="")
        changed_names = {name for name, _ in get_process_state() ^ initial_state}
        assert not changed_names, f"the script left changes to {changed_names}"
        check_lineage(variables, output.getvalue())


main()

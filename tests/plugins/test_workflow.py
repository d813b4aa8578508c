"""A plug-in fine-tunes, sweeps and serves on one local Ray, through that Ray's dashboard."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from raydent.training.config import apply_overrides
from tests.distributed.test_train_job import find_non_loopback_calls
from tests.serving.clients import (
    create_http_client,
    find_free_port,
    get_served_version,
    matches_expected,
    post_scan,
)
from tests.system_tools import require_programs, wait_until

SERVE_CONFIG_PATH = Path(__file__).parents[2] / "serve/config.yaml"
SERVE_PORT = 8000  # In that file, which is deployed unedited.
SWEEP_FILE = """
trials: 2
settings: {autoencoder: coarse, translator: shift}
space: {coarse.size: [8], shift.gain: [1, 0.01]}
asha: {rungs: 1}
"""
DRIVER = """
import sys
import raydent
from raydent.distributed.ray_runtime import open_ray_session

dataset, source, config = sys.argv[1:]
with open_ray_session(num_cpus=3):  # serve/config.yaml reserves 2.75.
    raydent.run_sweep("sweep.yaml", dataset, "sweep", parallel=1)
    for _ in range(2):
        raydent.train_model(dataset, "model", config=config, init_from=source)
    raydent.register_model("model", "raydent", alias="champion")
    print("registered", flush=True)
    sys.stdin.read()
"""


@pytest.mark.extended
def test_plugin_fine_tunes_sweeps_and_serves_with_the_shipped_config(
    set_site_packages, plugin_directory, make_model, dataset, simulated, tiny_settings, tmp_path
):
    from mlflow import MlflowClient

    require_programs("strace")
    try:
        socket.create_server(("127.0.0.1", SERVE_PORT)).close()
    except OSError:
        pytest.skip(f"port {SERVE_PORT} is in use")
    set_site_packages(plugin_directory)
    source = make_model(apply_overrides(tiny_settings, {"translator": "shift"}))
    (tmp_path / "sweep.yaml").write_text(SWEEP_FILE)
    (tmp_path / "config.yaml").write_text("grid: {width: 8, depth: 1, training: {steps: 5}}")
    tracking_uri, dashboard_port = f"sqlite:///{tmp_path}/mlflow.db", find_free_port()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(plugin_directory), str(Path(__file__).parents[2])]),
        "MLFLOW_TRACKING_URI": tracking_uri,
        "RAYDENT_DASHBOARD_PORT": str(dashboard_port),
    }
    trace, log = tmp_path / "trace", tmp_path / "stderr"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,listen,connect"]
    with (
        log.open("w") as log_file,
        subprocess.Popen(
            [*strace, sys.executable, "-c", DRIVER, dataset.path, source, "config.yaml"],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        ) as driver,
        create_http_client(SERVE_PORT) as client,
    ):
        assert "registered\n" in driver.stdout, log.read_text()
        url, token_path = re.search(r"dashboard is at (\S+); .* in (\S+)", log.read_text()).groups()
        assert url == f"http://127.0.0.1:{dashboard_port}"
        assert httpx.get(f"{url}/api/jobs/", trust_env=False).status_code == 401
        assert Path(token_path).stat().st_mode & 0o777 == 0o600

        command = [Path(sys.executable).with_name("serve"), "deploy", SERVE_CONFIG_PATH]
        credentials = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": Path(token_path).read_text()}
        subprocess.run([*command, "--address", url], env=os.environ | credentials, check=True)
        wait_until(lambda: get_served_version(client), driver)
        scan = simulated / "scans" / dataset.teeth[dataset.get_rows("test", "young")[0]].file
        response = post_scan(client, scan)
    assert driver.returncode == 0
    assert response.headers["x-model-version"] == "raydent/1"
    assert matches_expected(response.content, tmp_path / "model", scan)
    assert not find_non_loopback_calls(trace.read_text().splitlines())

    assert (tmp_path / "sweep/leaderboard.csv").read_text().count(",finished,") == 2
    assert "autoencoder: coarse" in (tmp_path / "sweep/best.yaml").read_text()
    assert "grid: validation loss" in log.read_text()
    assert log.read_text().count("already trained") == 1
    mlflow_client = MlflowClient(tracking_uri)
    run = mlflow_client.get_run(mlflow_client.get_model_version("raydent", "1").run_id)
    assert len(run.data.params["init_from_hash"]) == 64

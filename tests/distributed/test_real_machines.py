"""Training under a job scheduler, behind a proxy, and beside a GPU that torch cannot use."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import ray

from raydent import RaydentError
from raydent.distributed.ray_environment import get_proxy_exclusions
from raydent.distributed.ray_runtime import open_ray_session
from tests.system_tools import wait_until

DRIVER = """
import json, os, sys
from pathlib import Path

from raydent.data.dataset import Dataset
from raydent.distributed.launch import launch_training
from raydent.distributed.ray_runtime import open_ray_session
from raydent.storage import open_blob_store

def record_worker_state(runner, dataset):
    import torch
    state = {"device": str(runner.context.device), "threads": torch.get_num_threads()}
    runner.cache.write_blob("state", json.dumps(state | {"niceness": os.nice(0)}).encode())

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with open_ray_session(num_gpus=1):  # As Ray reports on Apple silicon.
    store = open_blob_store(sys.argv[2])
    launch_training(record_worker_state, Dataset(Path(sys.argv[1])), store, "run", None, print)
import ray
try:
    ray.get(ray.put(1))
except ray.exceptions.RaySystemError:
    sys.exit(0)
sys.exit("Ray started by itself")
"""


def test_training_adapts_to_a_restricted_machine(dataset, tmp_path):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().startswith(("no_proxy", "ray_", "omp_"))
    }
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        tempfile.TemporaryDirectory(prefix="a b", dir="/tmp") as temporary_directory,
    ):
        proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY"), proxy_url)
        environment |= {"TMPDIR": temporary_directory, "CUDA_VISIBLE_DEVICES": "99"}
        command = [sys.executable, "-c", DRIVER, dataset.path, tmp_path]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    expected = {"device": "cpu", "threads": 1, "niceness": os.nice(0)}
    assert json.loads((tmp_path / "state").read_text()) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [("", "127.0.0.1,localhost,::1"), ("a, localhost", "a,localhost,127.0.0.1,::1"), ("*", "*")],
)
def test_proxy_exclusions_keep_the_users_hosts(value, expected, monkeypatch):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", value)
    assert set(get_proxy_exclusions().values()) == {expected}


def test_start_up_failure_is_one_line(monkeypatch):
    def time_out(*_, **__):
        raise Exception("The current node timed out\nduring startup.")

    monkeypatch.setattr(ray, "init", time_out)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with (
        pytest.raises(RaydentError, match=r"^cannot start Ray: .* timed out during"),
        open_ray_session(),
    ):
        pass


def test_sigterm_during_start_up_exits_cleanly(dataset, tiny_config, tmp_path):
    command = [sys.executable, "-m", "raydent", "train", dataset.path, "--config", tiny_config]
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as directory,
        subprocess.Popen(
            [*command, "--out", tmp_path / "model"],
            env=os.environ | {"RAY_TMPDIR": directory},
            stderr=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        wait_until(lambda: list(Path(directory).glob("*/ray/session_2*/sockets/raylet")), process)
        process.terminate()
        assert process.communicate(timeout=120)[1].endswith("Starting Ray\n")
        assert process.returncode == 128 + signal.SIGTERM
        assert not list(Path(directory).iterdir())

"""A local Ray leaves no process and no file, however its driver ends."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from raydent.distributed.ray_directory import create_ray_directory
from tests.system_tools import require_programs

CLEANUP_TIMEOUT_S = 5
# Ray is imported first, and the program runs under `uv run` with the upload hook enabled.
DRIVER = """
import json, os, signal, sys, tempfile, time
import ray
from raydent.distributed.ray_runtime import open_ray_session

@ray.remote
class Worker:
    def create_temporary_file(self):
        return tempfile.mkstemp()[1]

    def sleep(self, seconds):
        time.sleep(seconds)

signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
with open_ray_session(num_cpus=1):
    worker, context = Worker.remote(), ray.get_runtime_context()
    paths = [context.get_temp_dir(), ray.get(worker.create_temporary_file.remote())]
    state = {"pid": os.getpid(), "paths": paths, "runtime_env": list(context.runtime_env)}
    print(json.dumps(state), flush=True)
    ray.get(worker.sleep.remote(float(input())))
"""


@pytest.fixture
def temporary_directory(monkeypatch):
    """RAY_TMPDIR. pytest's `tmp_path` is too long for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setenv("RAY_TMPDIR", directory)
        yield Path(directory)


@contextmanager
def start_process(command, **options):
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def list_running(processes):
    names = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                names.append(process.name())
    return names


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(None, 0), (signal.SIGTERM, 143), (signal.SIGKILL, 137)]
)
def test_ray_ends_with_its_driver(signal_number, expected_status, temporary_directory, tmp_path):
    require_programs("uv")
    (tmp_path / "driver.py").write_text(DRIVER)
    variables = {"VIRTUAL_ENV": sys.prefix, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1"}
    command = ["uv", "run", "--offline", "--no-project", "driver.py"]
    with start_process(command, cwd=tmp_path, env=os.environ | variables) as process:
        state = json.loads(process.stdout.readline())
        assert "working_dir" not in state["runtime_env"]
        (ray_directory,) = temporary_directory.iterdir()
        assert ray_directory.stat().st_mode & 0o777 == 0o700
        assert all(Path(path).is_relative_to(ray_directory) for path in state["paths"])
        descendants = psutil.Process(state["pid"]).children(recursive=True)
        assert "raylet" in list_running(descendants)

        print(600 if signal_number else 0, file=process.stdin, flush=True)
        if signal_number:
            time.sleep(0.5)  # Let the driver block in `ray.get`.
            os.kill(state["pid"], signal_number)
        assert process.wait(120) == expected_status
    deadline = time.monotonic() + CLEANUP_TIMEOUT_S
    while list_running(descendants) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list_running(descendants) == []
    assert list(temporary_directory.iterdir()) == []


def test_next_run_removes_only_stale_ray_directories(temporary_directory):
    stale, foreign = (temporary_directory / f"raydent-{name}" for name in ("stale000", "foreign0"))
    for directory in (stale, foreign):
        (directory / "ray").mkdir(parents=True)
        directory.chmod(0o700)
    (stale / "driver.lock").touch()
    command = [sys.executable, "-c", "input()"]
    with (
        start_process(command, env=os.environ | {"RAY_TMPDIR": str(stale)}) as orphan,
        start_process(command, env=os.environ | {"RAY_TMPDIR": str(foreign)}) as unrelated,
        create_ray_directory() as active,
    ):
        (active / "ray").mkdir()
        with create_ray_directory() as second:
            assert set(temporary_directory.iterdir()) == {foreign, active, second}
        assert orphan.wait(CLEANUP_TIMEOUT_S) == -signal.SIGKILL
        assert unrelated.poll() is None
    assert list(temporary_directory.iterdir()) == [foreign]


def test_long_temporary_path_is_not_used_for_sockets(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("x" * 60)))
    with create_ray_directory() as directory:
        assert directory.parent == Path("/tmp")

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil
import pytest

from raydent.directories import get_data_directory
from raydent.tracking.mlflow_client import open_client
from tests.s3_server import s3, s3_endpoint  # noqa: F401


@pytest.fixture(autouse=True)
def isolated_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDENT_HOME", str(tmp_path / "my home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    open_client(directory)
    return directory


@pytest.fixture
def client(empty_store, isolated_directories):
    """A client of an empty default store. Copying one is seconds faster than creating one."""
    shutil.copytree(empty_store, get_data_directory())
    return open_client()


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """The URI of a real `mlflow server` on loopback, and its processes."""
    directory = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    offline_environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server = psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", *options.split()],
        cwd=directory,
        env=os.environ | offline_environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    uri = f"http://127.0.0.1:{port}"
    try:
        while not is_server_healthy(uri):
            assert server.poll() is None
            time.sleep(0.3)
        yield uri, server.children(recursive=True)
    finally:
        for process in [*server.children(recursive=True), server]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def is_server_healthy(uri):
    with suppress(httpx.TransportError):
        return httpx.get(f"{uri}/health", trust_env=False).is_success


@pytest.fixture
def unreachable_server(monkeypatch):
    """Point MLFLOW_TRACKING_URI to a loopback port that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        uri = f"http://ann:secret@127.0.0.1:{bound_socket.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        yield

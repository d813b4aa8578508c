"""A local MLflow store is private, is created atomically, and works after a move or a copy."""

import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import raydent
from raydent.registry.local_store import format_tracking_uri
from raydent.tracking.mlflow_client import ensure_experiment, open_client
from raydent.tracking.tracker import open_tracked_run

RELEASED_REGISTRY = Path(__file__).parents[1] / "stored" / "registry-0.2.0.zip"
MODEL_URI = "models:/molars@production"


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def list_artifacts(directory):
    """Return each run's artifact names as MLflow's API lists them, without raydent."""
    from mlflow import MlflowClient, artifacts

    uri = format_tracking_uri(directory / "mlflow.db")
    client = MlflowClient(uri)
    runs = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )
    assert all(Path.from_uri(run.info.artifact_uri).is_relative_to(directory) for run in runs)
    listings = [artifacts.list_artifacts(run_id=run.info.run_id, tracking_uri=uri) for run in runs]
    return sorted(sorted(file.path for file in listing) for listing in listings)


@pytest.fixture
def released_home(tmp_path, monkeypatch):
    """The RAYDENT_HOME in which release 0.2.0 registered a model, unpacked at another path."""
    shutil.unpack_archive(RELEASED_REGISTRY, tmp_path / "Zähne 100%")
    directory = tmp_path / "Zähne 100%" / "home"
    monkeypatch.setenv("RAYDENT_HOME", str(directory))
    return directory


def test_released_registry_loads_from_another_directory(released_home, monkeypatch):
    arrays = np.load(released_home.with_name("expected.npz"))
    translated = raydent.load(MODEL_URI).translate(arrays["young"], to="old")
    assert np.abs(translated - arrays["old"]).max() < 0.005

    from mlflow import pyfunc

    monkeypatch.setenv("MLFLOW_TRACKING_URI", format_tracking_uri(released_home / "mlflow.db"))
    predicted = pyfunc.load_model(MODEL_URI).predict(arrays["young"], params={"to": "old"})
    assert np.abs(predicted - arrays["old"]).max() < 0.005
    assert list_artifacts(released_home) == [["model"]]
    run_id = open_client().get_model_version("molars", "1").run_id
    assert raydent.load(f"runs:/{run_id}/model").metadata == raydent.load(MODEL_URI).metadata


@pytest.mark.parametrize("variable", ["RAYDENT_HOME", "MLFLOW_TRACKING_URI"])
def test_copied_registry_leaves_original_unchanged(
    variable, released_home, model_path, tmp_path, monkeypatch
):
    open_client(released_home)
    original_tree = read_tree(released_home)
    copy = shutil.copytree(released_home, tmp_path / "copy")
    value = str(copy) if variable == "RAYDENT_HOME" else format_tracking_uri(copy / "mlflow.db")
    monkeypatch.setenv(variable, value)
    assert raydent.register_model(model_path, "molars").uri == "models:/molars/2"
    assert read_tree(released_home) == original_tree
    shutil.rmtree(released_home)
    assert raydent.load(MODEL_URI).domains == ["young", "old"]
    assert raydent.load("models:/molars/2").domains == ["young", "old"]
    assert ["model"] in list_artifacts(copy)


def test_read_only_registry_loads_from_another_directory(released_home):
    # SQLite treats a file with write version 3 as read-only. Mode bits do not restrict root.
    with (released_home / "mlflow.db").open("r+b") as database:
        database.seek(18)
        database.write(b"\3")
    original_tree = read_tree(released_home)
    assert raydent.load(MODEL_URI).domains == ["young", "old"]
    assert read_tree(released_home) == original_tree


def test_database_moved_without_artifacts_names_missing_directory(released_home):
    shutil.rmtree(released_home / "mlruns")
    with pytest.raises(raydent.RaydentError, match=r"missing from .*home.mlruns.*move mlruns/"):
        raydent.load(MODEL_URI)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("experiment_name", ["", "wear study"])
def test_run_resumes_in_relocated_store(
    transfer, experiment_name, empty_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", experiment_name)
    source = shutil.copytree(empty_store, tmp_path / "it's 50%_done?")
    monkeypatch.setenv("RAYDENT_HOME", str(source))
    with suppress(KeyboardInterrupt), open_tracked_run(tmp_path, "model", {}) as run:
        run.log_file("before.txt", b"1")
        raise KeyboardInterrupt
    destination = Path(transfer(source, tmp_path / "runs #2"))
    source_tree = read_tree(source)
    monkeypatch.setenv("RAYDENT_HOME", str(destination))
    with open_tracked_run(tmp_path, "model", {}) as run:
        run.log_file("after.txt", b"2")
    with open_tracked_run(tmp_path, "second model", {}) as run:
        run.log_file("new.txt", b"3")
    assert list_artifacts(destination) == [["after.txt", "before.txt"], ["new.txt"]]
    assert read_tree(source) == source_tree
    assert not (tmp_path / "mlruns").exists()


def test_relocation_follows_renamed_experiment_and_keeps_external_uris(released_home, tmp_path):
    client = open_client(released_home)
    client.rename_experiment(ensure_experiment(client), "renamed")
    external_uris = ["s3://bucket/mlruns/2", f"{released_home.as_uri()}/mlruns-archive"]
    for uri in external_uris:
        client.create_experiment(uri, uri)
    destination = released_home.rename(tmp_path / "moved")
    client = open_client(destination)
    for uri in external_uris:
        assert client.get_experiment_by_name(uri).artifact_location == uri
    assert list_artifacts(destination) == [["model"]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX mode bits")
def test_new_store_is_private(empty_store):
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in empty_store.iterdir()}
    assert modes == {"mlflow.db": 0o600, "mlruns": 0o700}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_next_open_removes_staging_files_of_killed_creation(tmp_path):
    script = (
        "import os, sys, pathlib, sqlalchemy;"
        "from raydent.tracking.mlflow_client import open_client;"
        "sqlalchemy.event.listen(sqlalchemy.Engine, 'commit', lambda _: os.kill(os.getpid(), 9));"
        "open_client(pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("mlruns/.staging-*")) and not (tmp_path / "mlflow.db").exists()
    released_staging_directory = tmp_path / ".raydent-a1b2c3d4"
    released_staging_directory.mkdir()
    (released_staging_directory / "mlflow.db").touch()
    assert ensure_experiment(open_client(tmp_path)) == "1"
    assert {path.name for path in tmp_path.rglob("*")} <= {"mlflow.db", "mlruns", ".lock"}

"""Session fixtures: one small cohort, dataset and model. Tests must not modify them."""

import subprocess
import sys
from pathlib import Path

import pytest

import raydent


@pytest.fixture(scope="session", autouse=True)
def isolated_mlflow_store(tmp_path_factory):
    """Keep the runs of tests and their subprocesses out of the user's MLflow store and server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYDENT_HOME", str(tmp_path_factory.mktemp("data-directory")))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def tiny_config():
    return Path(__file__).with_name("tiny.yaml")


@pytest.fixture(scope="session")
def tiny_settings(tiny_config):
    from raydent.training.config import load_settings

    return load_settings("quick", tiny_config)


@pytest.fixture(scope="session")
def vfnet_settings(tiny_settings):
    from raydent.training.config import apply_overrides

    return apply_overrides(tiny_settings, {"autoencoder": "vfnet"})


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    from raydent.data.simulate import simulate_cohort

    directory = tmp_path_factory.mktemp("simulated")
    simulate_cohort(directory, tooth_count=100, seed=7)
    return directory


@pytest.fixture(scope="session")
def dataset(simulated, tmp_path_factory):
    from raydent.data.dataset import Dataset
    from raydent.data.prepare import prepare_dataset

    directory = tmp_path_factory.mktemp("dataset")
    prepare_dataset(simulated / "scans", simulated / "manifest.csv", directory)
    return Dataset(directory)


@pytest.fixture(scope="session")
def make_model(dataset, tmp_path_factory):
    """Return a function that trains without Ray, caching stages, and returns the model's path."""
    from raydent.model.serialization import create_model_metadata, write_model
    from raydent.storage import open_blob_store
    from raydent.training.recipe import train_model
    from raydent.training.stage_runner import StageRunner

    stage_runner = StageRunner(open_blob_store(tmp_path_factory.mktemp("store")))

    def train_and_write_model(settings):
        directory = tmp_path_factory.mktemp("model")
        metadata = create_model_metadata(dataset, settings)
        write_model(directory, metadata, train_model(stage_runner, dataset, settings))
        return directory

    return train_and_write_model


@pytest.fixture(scope="session")
def model_path(make_model, tiny_settings):
    return make_model(tiny_settings)


@pytest.fixture(scope="session")
def age_model_path(make_model, tiny_settings):
    from raydent.training.config import apply_overrides

    return make_model(apply_overrides(tiny_settings, {"translator": "age"}))


@pytest.fixture(scope="session")
def vfnet_model(make_model, vfnet_settings):
    return raydent.load(make_model(vfnet_settings))


@pytest.fixture(scope="session")
def model(model_path):
    return raydent.load(model_path)


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs the command line in a subprocess."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "raydent", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)

    return run_command

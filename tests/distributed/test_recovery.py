"""Ray Train's recovery, on a cluster whose worker nodes cannot see the driver's files."""

import re

import pytest
import yaml

from raydent.model.serialization import read_model
from raydent.training.config import load_settings
from raydent.training.loop import DistributedContext, TrainingLoop
from tests.distributed.fault_injection import train_through_faults
from tests.distributed.local_cluster import cluster
from tests.system_tools import require_namespaces


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("driver")


@pytest.fixture(scope="module")
def nodes(dataset, workspace):
    require_namespaces()
    with cluster(2, hidden=[dataset.path, workspace]) as nodes:
        yield nodes


def test_cluster_without_shared_storage_fails_and_names_the_option(cli, nodes, dataset, workspace):
    result = cli("train", dataset.path, "--out", workspace / "unshared", env=nodes.environment)
    assert result.returncode == 1
    assert re.search("is not visible on the Ray node .*; pass --storage", result.stderr)
    assert "Training" not in result.stderr


@pytest.mark.extended
def test_training_survives_kills_of_a_worker_the_driver_and_a_node(
    nodes, dataset, tiny_config, make_model, workspace, tmp_path
):
    overrides = yaml.safe_load(tiny_config.read_text()) | {"autoencoder": "vfnet"}
    overrides["vfnet"]["training"] |= {
        "steps": 300,
        "batch": 32,
        "validate_every": 100,
        "patience": 0,
    }
    overrides["vfnet"]["points"] = 2048  # Slow enough steps for four interruptions.
    (config := workspace / "config.yaml").write_text(yaml.safe_dump(overrides))
    settings = load_settings("quick", config)

    interrupted, killed, last = train_through_faults(
        nodes,
        dataset.path,
        workspace / "model",
        tmp_path,
        *("--config", config),
        RAYDENT_CHECKPOINT_SECONDS="0.3",
        # By default, Ray Train waits 60 s for the killed node before it starts fewer workers.
        RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="5",
    )
    print(log := interrupted.log + killed.log + last.log)
    assert [driver.process.returncode for driver in (interrupted, killed, last)] == [130, -9, 0]
    assert "Traceback" not in log
    assert "a worker was killed" in interrupted.log
    assert "The same command resumes" in interrupted.log
    assert "on 2 worker(s)" in killed.log and "on 1 worker(s)" in killed.log
    steps = list(map(int, re.findall(r"Resuming vfnet from step (\d+)", log)))
    assert len(steps) >= 4 and steps == sorted(steps) and 0 < steps[0] < steps[-1]
    assert not list(tmp_path.iterdir())

    def compute_validation_loss(directory):
        objective = read_model(directory)[1].autoencoder.build_objective(dataset)
        return TrainingLoop(
            objective, settings.vfnet.training, 0, DistributedContext()
        ).run_validation()["validation"]

    expected = compute_validation_loss(make_model(settings))
    assert compute_validation_loss(workspace / "model") == pytest.approx(expected, rel=1e-3)

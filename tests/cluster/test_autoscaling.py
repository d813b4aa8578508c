"""`raydent train` under Ray's autoscaler v2, with cluster.yaml's node types as local processes."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import raydent
from tests.cluster.cluster_files import (
    ROOT,
    get_container_environment,
    is_action_allowed,
    load_shipped_config,
)
from tests.system_tools import (
    BUSY_MACHINE_VARIABLES,
    UNSHARE_COMMAND,
    require_namespaces,
    require_programs,
)

BUCKET = "cluster-bucket"
# Each step of a multipart upload is a PUT or a POST, which s3:PutObject allows.
OBJECT_ACTIONS = {
    "HEAD": "s3:GetObject",
    "GET": "s3:GetObject",
    "PUT": "s3:PutObject",
    "POST": "s3:PutObject",
    "DELETE": "s3:DeleteObject",
}


def create_fake_cluster_config(refusal_marker):
    """Return cluster.yaml's scaling rules, for workers with one CPU and a head with none."""
    config = load_shipped_config()
    node_types = config["available_node_types"]
    head = node_types.pop(config["head_node_type"]) | {"resources": {"CPU": 0}, "max_workers": 0}
    for name, node_type in node_types.items():
        node_type["resources"] = {"CPU": 1, "object_store_memory": 100_000_000}
        node_type["labels"] = {"node-type": name}
    return {
        "cluster_name": config["cluster_name"],
        "max_workers": config["max_workers"],
        "idle_timeout_minutes": 0.05,
        # An external provider has no defaults for these.
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "cluster_synced_files": [],
        "provider": {
            "type": "external",
            "module": "tests.cluster.fake_provider.NoSpotCapacityProvider",
            "disable_node_updaters": True,
            "refusal_marker": str(refusal_marker),
        },
        "head_node_type": "ray.head.default",  # The fake provider requires this name.
        "available_node_types": node_types | {"ray.head.default": head},
    }


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("head")


@pytest.fixture(scope="module")
def observations(dataset, tiny_config, home):
    """What autoscaling_scenario.py records for `train --workers 2` without spot capacity,
    while other runs request more workers than the cluster may have.
    """
    require_programs("ip")
    require_namespaces()
    # With this file in its home directory, Ray does not probe cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text(
        yaml.safe_dump(create_fake_cluster_config(home / "spot_refused"))
    )
    variables = get_container_environment(load_shipped_config()) | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db",
        "RAYDENT_BUCKET": f"s3://{BUCKET}",
        "RAYDENT_CHECKPOINT_SECONDS": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": "/run",  # The scenario mounts a tmpfs there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Every node is 127.0.0.1.
        **BUSY_MACHINE_VARIABLES,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    scenario = [sys.executable, "-m", "tests.cluster.autoscaling_scenario"]
    train = ["raydent", "train", dataset.path, "--config", tiny_config, "--out", "model"]
    process = subprocess.run(
        [*UNSHARE_COMMAND, "--net", "--mount-proc", *scenario, *train, "--workers", "2"],
        cwd=home,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout
    return json.loads((home / "observations.json").read_text())


def test_training_scales_up_from_zero_without_spot_capacity(observations, home, dataset):
    assert observations["initial_workers"] == []
    assert (home / "spot_refused").exists()
    node_types = [node["labels"]["node-type"] for node in observations["final_workers"]]
    assert node_types == ["gpu_on_demand"]
    assert raydent.load(home / "model").metadata.cohort == dataset.cohort


def test_autoscaler_terminates_idle_worker(observations):
    (node,) = observations["final_workers"]
    assert node["state"] == "DEAD"
    assert "idle" in node["state_message"]


def test_dashboard_lists_run_and_exports_gauge(observations):
    (run,) = observations["runs"]
    assert run["status"] == "FINISHED"
    assert any(
        f'run="{run["name"]}"' in sample and 'metric="step"' in sample
        for sample in observations["gauge_samples"]
    )


def test_worker_role_allows_every_s3_request_of_training(observations):
    keys = []
    for method, path in observations["s3_requests"]:
        if not path.startswith(f"/{BUCKET}"):
            # pyarrow identifies a custom endpoint's server by requesting a nonexistent bucket.
            assert method == "HEAD"
        elif key := path.removeprefix(f"/{BUCKET}").removeprefix("/"):
            assert is_action_allowed("WorkerRole", OBJECT_ACTIONS[method], key), (method, key)
            keys.append(key)
        else:
            assert method in ("HEAD", "GET")
            assert is_action_allowed("WorkerRole", "s3:ListBucket")
    assert any(key.endswith("/.raydent-dataset/radii.f32") for key in keys)
    assert any("/checkpoint_" in key for key in keys)

import json
import subprocess
import sys
from pathlib import Path

import pytest

NETWORKS = {"PointNetClassifier", "VFNet", "PaperVFNet", "LoganAutoencoder", "GridAutoencoder"}
NETWORKS |= {"GaussianBridge", "AgeBridge", "DdimBridge", "CycleGan", "SpatialBridge"}


@pytest.fixture(scope="module")
def results(dataset, tiny_config):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("fake_device.py")
    command = [sys.executable, script, dataset.path, tiny_config]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_networks_run_without_device_mismatch(results):
    assert results["models"] == [
        "grid ddib",
        "grid age",
        "vfnet ddib",
        "vfnet age",
        "logan cyclegan",
        "vfnet ddib",
    ]


def test_training_steps_have_no_transfers_or_synchronizations(results):
    assert results["step_transfers"] == {network: [] for network in NETWORKS}


def test_every_step_launches_the_same_operations(results):
    repeats = {network: all(flags) for network, flags in results["repeated_traces"].items()}
    assert repeats == dict.fromkeys(NETWORKS, True)


def test_translators_have_no_transfers_or_synchronizations(results):
    assert results["translator_transfers"] == {"GaussianBridge": [], "AgeBridge": []}

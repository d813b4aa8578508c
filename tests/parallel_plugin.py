"""Scheduling and isolation of the pytest-xdist workers of `make test`."""

import os
import shutil
import subprocess
from contextlib import suppress

import hypothesis
import pytest

# Longest first. Starting with these leaves short modules for the end, so no worker ends long after
# the other. A module that is missing here only runs later.
SLOW_MODULES = [
    "distributed/test_recovery.py",
    "tuning/test_sweep.py",
    "serving/test_scaling.py",
    "serving/test_server.py",
    "plugins/test_workflow.py",
    "cluster/test_autoscaling.py",
    "cluster/test_ray_up.py",
    "distributed/test_batch.py",
    "distributed/test_train_job.py",
    "training/test_devices.py",
    "evaluation/test_experiment.py",
    "serving/test_page.py",
    "training/test_two_workers.py",
    "test_ray_cleanup.py",
    "tuning/test_best_model.py",
]


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        isolate_network()
        # These two checks measure wall-clock time, which includes the other worker's load.
        hypothesis.settings.register_profile(
            "parallel",
            hypothesis.settings(),
            deadline=None,
            suppress_health_check=[hypothesis.HealthCheck.too_slow],
        )
        hypothesis.settings.load_profile("parallel")
    elif config.getoption("numprocesses", None):
        # The workers inherit this. An idle OpenMP or BLAS thread would spin on the other's core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def isolate_network():
    """Give this worker its own loopback interface and ports, if it may create a namespace."""
    if hasattr(os, "unshare") and shutil.which("ip"):
        with suppress(PermissionError):
            os.unshare(os.CLONE_NEWNET)
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        ranks = {config.rootpath / "tests" / name: rank for rank, name in enumerate(SLOW_MODULES)}
        items.sort(key=lambda item: ranks.get(item.path, len(ranks)))

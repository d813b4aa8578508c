"""System programs that some tests need."""

import os
import shutil
import subprocess
import time

import pytest

# What this starts sees its own mounts and processes, and all of it dies with `unshare`.
UNSHARE_COMMAND = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
UNSHARE_COMMAND += ["--map-root-user"] if os.name == "posix" and os.geteuid() else []
# For a Ray cluster that shares its cores with other tests. Its workers' default niceness is 15.
BUSY_MACHINE_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "RAY_worker_niceness": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
}


def skip_missing_dependency(name):
    """Skip the test, except in CI, where a skip would hide a broken install."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}")


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            skip_missing_dependency(program)


def require_namespaces():
    require_programs("unshare")
    if subprocess.run([*UNSHARE_COMMAND, "--net", "--mount-proc", "true"]).returncode:
        skip_missing_dependency("permission to make namespaces")


def wait_until(get_value, process):
    """The first true value of `get_value()`, which must come while `process` lives."""
    deadline = time.monotonic() + 600
    while not (value := get_value()):
        assert process.poll() is None, f"{process.args} ended first"
        assert time.monotonic() < deadline, f"{process.args} hangs"
        time.sleep(0.05)
    return value

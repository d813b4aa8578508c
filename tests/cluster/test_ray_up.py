"""cluster.yaml's start commands under a real `ray up`, with this machine as the head."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

import raydent
from tests.cluster.cluster_files import ROOT, get_container_environment, load_shipped_config
from tests.system_tools import (
    BUSY_MACHINE_VARIABLES,
    UNSHARE_COMMAND,
    require_namespaces,
    require_programs,
    skip_missing_dependency,
)


@pytest.mark.extended
def test_ray_up_starts_cluster_that_trains_and_tracks(dataset, tiny_config, tmp_path):
    require_programs("sshd", "ssh", "rsync", "ip", "curl")
    require_namespaces()
    if os.geteuid():
        skip_missing_dependency("root, for sshd")
    config = load_shipped_config()
    variables = get_container_environment(config) | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "RAY_TMPDIR": "/run",  # The script mounts a tmpfs there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # The head is 127.0.0.1.
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}',
        **BUSY_MACHINE_VARIABLES,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",  # The script starts moto there.
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    del config["docker"], config["available_node_types"], config["head_node_type"]
    config |= {
        "provider": {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []},
        "auth": {"ssh_user": "root", "ssh_private_key": str(tmp_path / "user_key")},
        "max_workers": 0,
        "file_mounts": {"~/cluster": str(ROOT / "cluster")},
        "head_setup_commands": config["head_setup_commands"][-1:],  # Without the pip commands.
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "head").mkdir()
    exports = "".join(f"export {name}='{value}'\n" for name, value in variables.items())
    # Like Ubuntu's, this file ends early in a non-interactive shell.
    (tmp_path / "head/.bashrc").write_text(f"{exports}[[ $- == *i* ]] || return\n")

    script = ["bash", Path(__file__).with_name("ray_up.sh"), dataset.path, tiny_config]
    process = subprocess.run(
        [*UNSHARE_COMMAND, "--net", "--mount-proc", *script],
        cwd=tmp_path,
        env=variables | {"HOME": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert process.returncode == 0, process.stdout
    assert "Joining the Ray cluster" in (tmp_path / "train.log").read_text()
    assert (tmp_path / "job_bucket").read_text() == f"{tmp_path}/bucket\n"
    assert json.loads((tmp_path / "jobs.json").read_text())
    assert raydent.load(tmp_path / "bucket/model").metadata.cohort == dataset.cohort
    assert (tmp_path / "status_without_token").read_text() == "401"
    with closing(sqlite3.connect(tmp_path / "bucket/mlflow/mlflow.db")) as backup:
        assert backup.execute("select name, status from runs").fetchall() == [("model", "FINISHED")]

"""`translate` and `prepare` on Ray Data."""

import re
import shutil
import subprocess
import sys

import pytest

import raydent
from raydent.data.dataset import open_dataset
from raydent.distributed.batch_workers import (
    BatchAllocation,
    allocate_batch_workers,
    open_batch_workers,
    require_readable,
)
from raydent.distributed.resources import ClusterResources, NodeResources
from raydent.errors import RaydentError
from raydent.parallel import parallel_map
from raydent.storage import open_blob_store
from raydent.storage.s3_input import open_s3_input
from tests.data.test_jaws import simulate_arch, write_jaw
from tests.distributed.local_cluster import cluster
from tests.distributed.test_train_job import find_non_loopback_calls
from tests.storage.outputs import read_blobs, upload_directory
from tests.system_tools import require_namespaces, require_programs, wait_until

HEAD, GPU_NODE = NodeResources(8), NodeResources(8, 1)
# One Ray serves both commands, which halves the time of the test.
BOTH_COMMANDS_SCRIPT = """
import sys, raydent
from raydent.distributed.batch_workers import open_batch_workers
s3, model = sys.argv[1:]
with open_batch_workers([], worker_count=2):
    raydent.prepare_dataset(f"{s3}/scans", f"{s3}/manifest.csv", f"{s3}/dataset", workers=2)
    raydent.translate_scans(model, "in", "out", manifest="ages.csv", years=9, samples=1, workers=1)
"""


@pytest.mark.parametrize(
    ("running_nodes", "worker_count", "needs_gpu", "expected"),
    [
        ([HEAD], None, False, BatchAllocation(8)),
        ([HEAD, GPU_NODE], None, False, BatchAllocation(16)),
        ([HEAD], 20, False, BatchAllocation(20)),
        ([HEAD], None, True, BatchAllocation(4, 0.25)),
        ([HEAD], 2, True, BatchAllocation(2, 1)),
        ([HEAD, GPU_NODE], 3, True, BatchAllocation(3, 0.3333)),
        ([HEAD, GPU_NODE], 12, True, BatchAllocation(12, 0.1666)),
    ],
)
def test_workers_fill_the_running_nodes_and_share_gpus(
    running_nodes, worker_count, needs_gpu, expected
):
    resources = ClusterResources([], running_nodes, [HEAD, GPU_NODE, GPU_NODE])
    assert allocate_batch_workers(resources, worker_count, needs_gpu) == expected


def test_missing_resources_are_named():
    resources = ClusterResources([], [HEAD])
    with pytest.raises(RaydentError, match="--workers=9 exceeds the cluster limit of 8 workers"):
        allocate_batch_workers(resources, 9, False)
    with pytest.raises(RaydentError, match="--device=cuda: the cluster has no node with a usable"):
        allocate_batch_workers(resources, None, True)


def test_ray_is_not_started_for_a_laptop_or_for_one_file(monkeypatch, tmp_path):
    for address, file_count in [("local", 10_000), ("127.0.0.1:9", 1)]:
        monkeypatch.setenv("RAY_ADDRESS", address)
        with open_batch_workers([tmp_path / "a.ply"] * file_count, worker_count=None) as map_items:
            assert map_items is parallel_map


def test_worker_without_access_names_the_file_and_the_remedy(s3, tmp_path, monkeypatch):
    open_blob_store(s3).write_blob("a.ply", b"scan")
    file = open_s3_input(f"{s3}/a.ply")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RaydentError, match=f"worker cannot read {s3}/a.ply: .*node's AWS role"):
        require_readable(file)
    with pytest.raises(RaydentError, match="No such file or directory; put the scans on S3"):
        require_readable(tmp_path / "a.ply")


def test_local_ray_gives_the_local_results_and_stays_on_loopback(
    s3, simulated, dataset, age_model_path, tmp_path
):
    require_programs("strace")
    upload_directory(simulated / "scans", f"{s3}/scans")
    open_blob_store(s3).write_blob("manifest.csv", (simulated / "manifest.csv").read_bytes())
    (tmp_path / "in").mkdir()
    write_jaw(tmp_path / "in/jaw.obj", *simulate_arch())
    shutil.copy(next(simulated.glob("scans/*.ply")), tmp_path / "in/a.ply")
    (tmp_path / "in/cut.ply").write_bytes(b"ply\n")
    (tmp_path / "ages.csv").write_text("file,age\njaw,30\na,40\ncut,50\n")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,listen,connect"]
    command = [sys.executable, "-c", BOTH_COMMANDS_SCRIPT, s3, age_model_path]
    result = subprocess.run(
        strace + command, cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    first_words = {line.split()[0] for line in (result.stdout + result.stderr).splitlines()}
    assert first_words <= {"Starting", "Reading", "Fitting", "Aligning", "Translating"}, (
        result.stderr
    )
    calls = trace.read_text().splitlines()
    assert sum("listen(" in call for call in calls) > 5 and not find_non_loopback_calls(calls)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]

    assert open_dataset(f"{s3}/dataset").cohort == dataset.cohort  # With the fingerprint.
    options = {"manifest": tmp_path / "ages.csv", "years": 9, "samples": 1}
    raydent.translate_scans(age_model_path, tmp_path / "in", tmp_path / "expected", **options)
    assert read_blobs(tmp_path / "out") == read_blobs(tmp_path / "expected")
    assert {"jaw.sample-1.json", "a.ply", "rejected.csv"} < read_blobs(tmp_path / "out").keys()


@pytest.mark.extended
def test_translation_survives_the_loss_of_a_node(s3, simulated, model_path, tmp_path, monkeypatch):
    require_namespaces()
    scans = tmp_path / "scans"
    for copy_name in "ab":
        shutil.copytree(simulated / "scans", scans / copy_name)
    upload_directory(scans, f"{s3}/scans")
    # By default, Ray takes half a minute to notice the loss.
    for name, value in {"initial_delay_ms": "0", "period_ms": "1000"}.items():
        monkeypatch.setenv(f"RAY_health_check_{name}", value)
    output = open_blob_store(f"{s3}/out")
    command = [sys.executable, "-m", "raydent", "translate", model_path, "--from=young", "--to=old"]
    with cluster(2, hidden=[scans]) as nodes:
        options = {"env": nodes.environment, "stderr": subprocess.PIPE, "text": True}
        arguments = [scans, "--out", tmp_path / "unused", "--workers=2"]
        result = subprocess.run([*command, *arguments], timeout=900, **options)
        assert re.search("Error: .* is not visible on the Ray node .*; put the", result.stderr)

        arguments = [f"{s3}/scans", "--out", str(output)]
        with subprocess.Popen([*command, *arguments], **options) as driver:
            wait_until(lambda: output.find_names("*/*.ply"), driver)
            nodes.workers[0].kill()
            assert len(output.find_names("*/*.ply")) < 200
            log = driver.communicate(timeout=900)[1]
    assert driver.returncode == 0, log
    assert {line.split()[0] for line in log.splitlines()} <= {
        "Joining",
        "Translating",
        "Translated",
        "This",
    }, log
    raydent.translate_scans(model_path, scans, tmp_path / "expected", source="young", to="old")
    assert read_blobs(f"{s3}/out") == read_blobs(tmp_path / "expected")

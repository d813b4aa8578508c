"""Every command that has an `--out`, killed at random points in a directory of random content.

A copy of the directory, taken just before a file operation, is the state that SIGKILL leaves at
that point. So one run gives many kill points, and the command is repeated on a sample of them.
Training and scoring run once and without Ray; tests/training and tests/tuning kill those.
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import psutil
import pytest

import raydent
from raydent.cli import app
from raydent.data.dataset import open_dataset
from raydent.distributed import train_job
from raydent.evaluation import experiment, training_runs
from raydent.geometry.mesh_io import serialize_ply
from raydent.storage import open_blob_store
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.stage_runner import StageRunner
from raydent.tuning import best_model, sweep
from raydent.tuning.trial_store import RungResult
from tests.system_tools import wait_until

KILL_POINT_COUNT = int(os.environ.get("RAYDENT_KILL_POINTS", 3))
FOREIGN_NAMES = [
    ".DS_Store",
    "notes.txt",
    "patient 7.ply",
    "Report.docx",
    "scans/16.stl",
    "truth/README",
    "test_scans/foreign.ply",
    "figures/foreign.png",
    "tables/foreign.csv",
    "models/foreign/model.json",
    "state/foreign.json",
    ".store/foreign",
]
# One file that each command writes.
OUTPUT_NAMES = {
    "simulate": "manifest.csv",
    "prepare": "teeth.csv",
    "train": "model.json",
    "translate": "changes.csv",
    "compare": "report.html",
    "evaluate": "metrics.json",
    "reproduce": "models/logan-ddib/model.json",
    "sweep": "best/model.json",
}
# While these exist, a repeated command skips its work.
SKIPPED_OUTPUT_NAMES = {"prepare": "contact_sheet.png", "translate": "before.ply"}
FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"}
audit_listeners = []
sys.addaudithook(lambda event, arguments: [call(event, arguments) for call in audit_listeners])


@pytest.fixture(scope="module")
def commands(simulated, dataset, model_path, tiny_config, tmp_path_factory):
    """The arguments of each command, except for `--out`."""
    inputs = tmp_path_factory.mktemp("inputs")
    lines = (simulated / "manifest.csv").read_text().splitlines()
    rows = [f"{line},{'train' if index < 6 else 'test'}" for index, line in enumerate(lines[1:9])]
    (inputs / "ages.csv").write_text("\n".join([f"{lines[0]},split", *rows]))
    scans = [inputs / "before.ply", inputs / "after.ply"]
    for path, age in zip(scans, (20, 60), strict=True):
        path.write_bytes(serialize_ply(SimulatedMolar(1).generate_scan(age, 24)))
    (inputs / "space.yaml").write_text("trials: 1\nspace: {vfnet.code_size: [8, 24]}")
    settings = ["--preset", "quick", "--config", tiny_config]
    return {
        "simulate": ["--teeth", 2],
        "prepare": [simulated / "scans", "--manifest", inputs / "ages.csv"],
        "train": [dataset.path, *settings, "--overwrite"],
        "translate": [model_path, *scans, "--from", "young", "--to", "old"],
        "compare": scans,
        "evaluate": [model_path, dataset.path, "--teeth", 2],
        "reproduce": [dataset.path, *settings, "--teeth", 2, "--skip-tasks"],
        "sweep": [inputs / "space.yaml", dataset.path, *settings],
    }


@pytest.fixture(scope="module", autouse=True)
def cached_computation(tmp_path_factory):
    shared_store, cache = tmp_path_factory.mktemp("checkpoints"), {}

    def launch_without_ray(job, dataset, store, *_):
        job(StageRunner(open_blob_store(shared_store)), dataset)
        for path in shared_store.iterdir():
            store.write_blob(path.name, path.read_bytes())

    def score_once(
        evaluation_set, settings, systems, store, score_systems=experiment.score_systems
    ):
        if not cache:
            cache["results"] = score_systems(evaluation_set, settings, systems[:1], store)
        return cache["results"]

    def write_report(results, directory, **_):
        for name in ("report.html", "figures/ages.png", "tables/truth.csv"):
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text("report")

    def finish_one_trial(dataset, sweep_settings, store, trial_store, *_):
        if not trial_store.trials:
            trial_store.add_trial({"vfnet.code_size": 8})
        score_components = {"reconstruction_mm": 1}
        rung = RungResult(score_mm=1, parts=score_components, curves=[], steps=1, cpu_s=1, when=0)
        trial_store.update_trial(0, state="finished", rungs=[rung])

    with pytest.MonkeyPatch.context() as patch:
        for module in (train_job, training_runs):
            patch.setattr(module, "launch_training", launch_without_ray)
            patch.setattr(
                module,
                "open_tracked_run",
                lambda *_: contextlib.nullcontext(mock.Mock(key="key", run_id=None)),
            )
        patch.setattr(experiment, "score_systems", score_once)
        patch.setattr("raydent.report.evaluation_output.write_report", write_report)
        patch.setattr(sweep, "_run_pending_trials", finish_one_trial)
        patch.setattr(
            best_model,
            "launch_training",
            lambda job, dataset, store, *_: job(StageRunner(store), dataset),
        )
        patch.setattr(sweep, "MlflowWriteQueue", lambda _: contextlib.nullcontext(mock.Mock()))
        yield


def run_command(name, commands, output_directory):
    arguments = [name, *commands[name], "--out", output_directory]
    assert not app(list(map(str, arguments)), standalone_mode=False)


def write_foreign_files(directory, rng):
    contents = {name: rng.randbytes(9) for name in rng.sample(FOREIGN_NAMES, 8)}
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return contents


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if path.suffix not in (".done", ".codes")}


@contextlib.contextmanager
def sample_kill_states(workspace, snapshot_directory, rng):
    """Keep a uniform sample of the states of `workspace` before each operation that modifies it."""
    operation_count, is_copying = 0, threading.Lock()

    def take_snapshot(event, arguments):
        nonlocal operation_count
        if event not in FILE_EVENTS or not str(arguments[0]).startswith(str(workspace)):
            return
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_read or not is_copying.acquire(blocking=False):
            return
        operation_count += 1
        is_filling = operation_count <= KILL_POINT_COUNT
        slot = operation_count - 1 if is_filling else rng.randrange(operation_count)
        if slot < KILL_POINT_COUNT:  # Reservoir sampling.
            shutil.rmtree(snapshot_directory / str(slot), ignore_errors=True)
            shutil.copytree(workspace, snapshot_directory / str(slot))
        is_copying.release()

    audit_listeners.append(take_snapshot)
    try:
        yield
    finally:
        audit_listeners.clear()


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_killed_command_keeps_foreign_files_and_is_repeatable(name, commands, tmp_path):
    rng, workspace = random.Random(name), tmp_path / "workspace"
    foreign_files = write_foreign_files(workspace / "out", rng)
    for run in ("first", "replacing"):
        if run == "replacing" and name in SKIPPED_OUTPUT_NAMES:
            (workspace / "out" / SKIPPED_OUTPUT_NAMES[name]).unlink()
        with sample_kill_states(workspace, tmp_path / run, rng):
            run_command(name, commands, workspace / "out")
    expected_names = list_files(workspace)
    assert f"out/{OUTPUT_NAMES[name]}" in expected_names
    snapshots = [*tmp_path.glob("first/*"), *tmp_path.glob("replacing/*")]
    assert len(snapshots) >= min(KILL_POINT_COUNT, 10)
    for snapshot in snapshots:
        if snapshot.parent.name == "replacing" and name in ("prepare", "train", "sweep"):
            directory = (snapshot / "out" / OUTPUT_NAMES[name]).parent
            reader_copy = shutil.copytree(directory, tmp_path / "readers" / snapshot.name)
            assert (open_dataset if name == "prepare" else raydent.load)(reader_copy)
        run_command(name, commands, snapshot / "out")
        assert {n: (snapshot / "out" / n).read_bytes() for n in foreign_files} == foreign_files
        assert list_files(snapshot) ^ expected_names <= {
            file for file in expected_names if file.startswith("out/.store/")
        }


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_command_rejects_foreign_file_under_an_output_name(name, commands, tmp_path):
    (path := tmp_path / "out" / OUTPUT_NAMES[name]).parent.mkdir(parents=True)
    path.write_text("foreign")
    with pytest.raises(raydent.RaydentError, match=f"{path} exists, and raydent has no record"):
        run_command(name, commands, tmp_path / "out")
    assert (list_files(tmp_path), path.read_text()) == ({f"out/{OUTPUT_NAMES[name]}"}, "foreign")


def test_prepare_keeps_scans_and_manifest_inside_its_output(commands, tmp_path):
    scans_directory, _, manifest = commands["prepare"]
    scans = shutil.copytree(scans_directory, tmp_path / "test_scans")
    scan_names = list_files(scans)
    shutil.copy(manifest, tmp_path / "teeth.csv")
    with pytest.raises(raydent.RaydentError, match=r"teeth\.csv is an input"):
        run_command("prepare", {"prepare": [scans, "--manifest", tmp_path / "teeth.csv"]}, tmp_path)
    manifest = (tmp_path / "teeth.csv").rename(tmp_path / "ages.csv")
    manifest.chmod(0o600)
    for _ in range(2):
        run_command("prepare", {"prepare": [scans, "--manifest", manifest]}, tmp_path)
    assert list_files(scans) == scan_names | {"6.safetensors", "7.safetensors"}
    for name in ("teeth.csv", "dataset.json", "contact_sheet.png", "test_scans/6.safetensors"):
        assert (tmp_path / name).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_staged_scans_or_worker_processes(signal_number, commands, tmp_path):
    command = [sys.executable, "-m", "raydent", "simulate", "--teeth", "9000", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: next(Path(tmp_path).rglob("*.ply"), None), process)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert bool(list_files(tmp_path)) == (signal_number == signal.SIGKILL)
    run_command("simulate", commands, tmp_path)
    assert len(list(tmp_path.rglob("*.ply"))) == 4


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False

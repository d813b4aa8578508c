"""Translate teeth S3 to S3 on Ray Data, and kill a node: python -m benchmarks.batch DIR

It runs SeaweedFS (.ci/seaweedfs) and a cluster of two one-core nodes on loopback, so it needs Linux
and permission to create namespaces. DIR keeps the simulated teeth and the model between runs.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch starts its pool

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import psutil

import raydent
from raydent.data.dataset import open_dataset
from raydent.geometry.mesh_io import parse_scan
from raydent.model.file_translation import translate_files
from raydent.model.serialization import create_model_metadata, write_model
from raydent.model.translation_jobs import TranslateOptions
from raydent.storage import open_blob_store
from raydent.storage.s3 import S3BlobStore
from raydent.storage.transaction import map_requests
from raydent.training.config import load_settings
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner
from tests.distributed.local_cluster import ROOT, cluster
from tests.s3_server import BUCKET, get_aws_variables, run_s3_server

SAMPLING_INTERVAL_S = 0.5
BATCH_SIZE = 32  # Each batch writes one journal object, which gives the progress.
SCANS, OUTPUT = S3BlobStore(BUCKET, "scans"), S3BlobStore(BUCKET, "translated")


class ProcessMeter:
    """Samples the CPU time of process trees. A process that exits keeps its last sample."""

    def __init__(self, root_ids: Iterable[int] = ()) -> None:
        self.roots = list(map(psutil.Process, root_ids))
        self._samples: dict[psutil.Process, tuple[str, float]] = {}
        self.worker_mb = 0.0  # The largest Ray Data worker's resident memory at the last sample.

    def take_sample(self) -> None:
        worker_sizes = [0]
        for root in self.roots:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with suppress(psutil.Error), process.oneshot():
                        kind, times = classify_process(process), process.cpu_times()
                        kind = kind or self._samples.get(process, ("Ray",))[0]
                        self._samples[process] = kind, times.user + times.system
                        if kind == "workers":
                            worker_sizes.append(process.memory_info().rss)
        self.worker_mb = max(worker_sizes) / 1e6

    def get_cpu_seconds(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for kind, seconds in self._samples.values():
            totals[kind] += seconds
        return totals


def classify_process(process: psutil.Process) -> str | None:
    command = process.cmdline()
    if command and "MapWorker" in command[0]:
        return "workers"
    return "driver" if command[1:3] == ["-m", "raydent"] else None


def run_translate(
    arguments: list[object],
    meter: ProcessMeter,
    environment: Mapping[str, str] | None = None,
    on_sample: Callable[[psutil.Process], None] = lambda _: None,
) -> float:
    """Run the command to its end, and return its wall time in seconds."""
    command = [sys.executable, "-m", "raydent", "translate", "--from=young", "--to=old"]
    start_time = time.monotonic()
    with subprocess.Popen([*command, *map(str, arguments)], env=environment) as process:
        meter.roots.append(driver := psutil.Process(process.pid))
        while process.poll() is None:
            meter.take_sample()
            with suppress(psutil.Error):
                on_sample(driver)
            time.sleep(SAMPLING_INTERVAL_S)
    if process.returncode:
        sys.exit(f"translate exited with status {process.returncode}")
    return time.monotonic() - start_time


def create_inputs(directory: Path, tooth_count: int) -> tuple[Path, Path]:
    """Return a model of tests/tiny.yaml, and the directory of `tooth_count` other teeth."""
    model, cohort, teeth = (directory / name for name in ("model", "cohort", f"{tooth_count}"))
    if not model.exists():
        raydent.simulate_teeth(cohort, teeth=100, seed=7)
        location = raydent.prepare_dataset(
            cohort / "scans", cohort / "manifest.csv", cohort / "dataset"
        )
        dataset, settings = open_dataset(location), load_settings("quick", ROOT / "tests/tiny.yaml")
        pipeline = train_model(StageRunner(open_blob_store(cohort / "stages")), dataset, settings)
        model.mkdir()
        write_model(model, create_model_metadata(dataset, settings), pipeline)
    if not teeth.exists():
        raydent.simulate_teeth(teeth, teeth=tooth_count, seed=8)
    return model, teeth / "scans"


def measure_local_rates(model_path: Path, paths: list[Path], output: Path) -> dict[str, float]:
    """Return teeth per CPU second: of the command without Ray, and of one warm process."""
    meter, model = ProcessMeter(), raydent.load(model_path)
    wall_s = run_translate([model_path, paths[0].parent, "--out", output], meter)
    cpu_s = meter.get_cpu_seconds().total()
    print(f"Local command: {len(paths)} teeth, {wall_s:.0f} s, {cpu_s:.1f} CPU s")

    def translate_serially(scans: list[Path]) -> float:
        workers = nullcontext(lambda function, items, _: map(function, items))
        with tempfile.TemporaryDirectory(dir=output.parent) as directory:
            start_s = time.process_time()
            translate_files(
                model, scans, directory, TranslateOptions("old", "young"), lambda _: workers
            )
            return time.process_time() - start_s

    translate_serially(paths[:BATCH_SIZE])
    return {"command": len(paths) / cpu_s, "warm process": len(paths) / translate_serially(paths)}


def measure_cluster_rate(model: Path, tooth_count: int) -> float:
    """Return teeth per CPU second, with one node killed after a third of the teeth."""
    memory_mb: dict[int, tuple[float, float]] = {}  # By tenth of the run: the driver, a worker.
    kill_counts: list[int] = []
    with cluster(2, hidden=[model.parent]) as nodes:
        meter = ProcessMeter(node.pid for node in (nodes.head, *nodes.workers))

        def track_progress(driver: psutil.Process) -> None:
            count = BATCH_SIZE * len(OUTPUT.list_versions(".raydent-output/journal/"))
            if count and (tenth := 10 * count // tooth_count) >= max(memory_mb, default=0):
                sample = driver.memory_info().rss / 1e6, meter.worker_mb
                memory_mb[tenth] = tuple(np.maximum(sample, memory_mb.get(tenth, 0)))
            if count >= tooth_count / 3 and not kill_counts:
                nodes.workers[0].kill()
                kill_counts.append(count)

        arguments: list[object] = [model, SCANS, "--out", OUTPUT]
        wall_s = run_translate(arguments, meter, nodes.environment, track_progress)
        cpu_s, versions = meter.get_cpu_seconds(), OUTPUT.list_etags()
        repeat_meter = ProcessMeter()
        repeat_s = run_translate(arguments, repeat_meter, nodes.environment)
    print(f"Ray Data: {tooth_count} teeth, {wall_s:.0f} s; a node was killed at {kill_counts}")
    print(f"CPU s: {cpu_s.total():.1f},", {kind: round(s, 1) for kind, s in cpu_s.items()})
    for tenth, (driver_mb, worker_mb) in memory_mb.items():
        print(f"  from {10 * tenth}%: driver {driver_mb:.0f} MB, largest worker {worker_mb:.0f} MB")
    changed_names = sorted(dict(OUTPUT.list_etags().items() ^ versions.items()))
    print(
        f"Repeat: {repeat_s:.0f} s, {repeat_meter.get_cpu_seconds().total():.1f} CPU s; "
        f"changed objects: {changed_names}"
    )
    return tooth_count / cpu_s.total()


def compare_outputs(sources: Mapping[str, Path], local_output: Path) -> None:
    """Check that each of `sources`, by key, has one output, and compare it with the local one."""
    names = [name for name in OUTPUT.list_etags() if not name.startswith(".")]
    rows = list(csv.DictReader((OUTPUT.read_blob("changes.csv") or b"").decode().splitlines()))
    if sorted(names) != sorted([*sources, "changes.csv"]):
        sys.exit(f"expected {len(sources)} outputs and changes.csv, found {len(names)} objects")
    if sorted(row["file"] for row in rows) != sorted(sources):
        sys.exit("changes.csv does not list each scan once")

    def compute_difference_mm(name: str) -> float | None:
        contents = OUTPUT.read_blob(name) or b"", (local_output / sources[name].name).read_bytes()
        if contents[0] == contents[1]:
            return None
        first, second = (parse_scan(content, name).surface.vertices for content in contents)
        return float(np.abs(first - second).max())

    differences_mm = [d for d in map_requests(compute_difference_mm, sources) if d is not None]
    with (local_output / "changes.csv").open() as file:
        local_rows = {row["file"]: row for row in csv.DictReader(file)}
    equal_row_count = sum(
        row | {"file": sources[row["file"]].name} == local_rows[sources[row["file"]].name]
        for row in rows
    )
    print(
        f"Each output exists once. Identical to the local result: "
        f"{len(sources) - len(differences_mm)} files and {equal_row_count} rows of {len(sources)}; "
        f"largest difference: {max(differences_mm, default=0):.2g} mm"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("--teeth", type=int, default=1000, help="Distinct simulated teeth.")
    parser.add_argument("--copies", type=int, default=15, help="Copies of each tooth on S3.")
    arguments = parser.parse_args()
    model, scans = create_inputs(arguments.directory, arguments.teeth)
    paths, local_output = sorted(scans.glob("*.ply")), arguments.directory / "local"
    sources = {f"{copy:02}-{path.name}": path for copy in range(arguments.copies) for path in paths}
    shutil.rmtree(local_output, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory, run_s3_server(Path(directory)) as endpoint:
        os.environ.update(get_aws_variables(endpoint))
        map_requests(lambda name: SCANS.write_blob(name, sources[name].read_bytes()), sources)
        print(f"Mean scan: {np.mean([path.stat().st_size for path in paths]) / 1e3:.0f} kB")
        local_rates = measure_local_rates(model, paths, local_output)
        rate = measure_cluster_rate(model, len(sources))
        compare_outputs(sources, local_output)
    print(f"Ray Data: {rate:.1f} teeth per CPU s")
    for name, local_rate in local_rates.items():
        print(f"  {rate / local_rate:.0%} of the local {name}, {local_rate:.1f} teeth per CPU s")


if __name__ == "__main__":
    main()

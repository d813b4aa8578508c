"""Whole cohorts, through the command line, Python and HTTP."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from measurement import Measurement, ScalingTable, measure_command, measure_python
from serving_load import run_server
from speed_inputs import ensure_cohort

CLIENT_COUNT = 16
TRANSLATE_LOOP_PROGRAM = """
import pathlib, sys, contextlib, raydent, trimesh
model = raydent.load(sys.argv[1])
for path in pathlib.Path(sys.argv[2]).glob("*.ply"):
    with contextlib.suppress(raydent.ScanError):
        model.translate(trimesh.load_mesh(path, process=False), to="old", source="young")
"""


def benchmark_cohorts(work_directory: Path, max_tooth_count: int) -> None:
    table = ScalingTable()
    for tooth_count in (100, max_tooth_count // 10, max_tooth_count):
        cohort_directory = ensure_cohort(work_directory, tooth_count, table)
        model, dataset, scans = (
            cohort_directory / "model",
            cohort_directory / "dataset",
            cohort_directory / "teeth/scans",
        )
        translate = (
            "translate",
            model,
            scans,
            "--from",
            "young",
            "--to",
            "old",
            "--out",
            cohort_directory / "aged",
        )
        table.add_row(
            "raydent translate, teeth",
            tooth_count,
            measure_command(*translate, allow_rejected_scans=True),
        )
        table.add_row(
            "model.translate in a loop, teeth",
            tooth_count,
            measure_python("-c", TRANSLATE_LOOP_PROGRAM, model, scans),
        )
        table.add_row(
            "HTTP, teeth", tooth_count, measure_http_translation(model, sorted(scans.glob("*.ply")))
        )
        measurement = measure_command(
            "evaluate", model, dataset, "--out", cohort_directory / "report"
        )
        table.add_row("raydent evaluate, teeth", tooth_count, measurement)
        measurement = measure_command(
            "sweep", "diffusion", dataset, "--out", cohort_directory / "sweep", "--trials", 4
        )
        table.add_row("raydent sweep, 4 trials, teeth", tooth_count, measurement)


def measure_http_translation(model: Path, scans: list[Path]) -> Measurement:
    with (
        run_server("-m", "raydent", "serve", model) as server,
        httpx.Client(timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):

        def post_scan(path: Path) -> int:
            files = {"scan": (path.name, path.read_bytes())}
            return client.post(f"{server.url}/translate?from=young&to=old", files=files).status_code

        start = time.perf_counter()
        if unexpected_statuses := set(pool.map(post_scan, scans)) - {200, 422}:
            raise SystemExit(f"the endpoint returned HTTP {unexpected_statuses}")
        return Measurement(time.perf_counter() - start, server.measure_memory_mb())


def benchmark_commands(work_directory: Path) -> None:
    """Time the commands that no other part runs. `reproduce` takes most of the time."""
    table, demo = ScalingTable(), work_directory / "demo"
    table.add_row("raydent demo, teeth", 1000, measure_command("demo", "--out", demo))
    os.environ["RAYDENT_HOME"] = str(work_directory / "registry")
    table.add_row(
        "raydent register, teeth", 1000, measure_command("register", demo / "model", "--name", "m")
    )
    truth, output_directory = demo / "simulated/truth", work_directory / "reproduced"
    measurement = measure_command(
        "reproduce", demo / "dataset", "--truth", truth, "--out", output_directory
    )
    table.add_row("raydent reproduce, teeth", 1000, measurement)

"""One scan of each size, through the command line, Python and HTTP."""

from functools import partial
from pathlib import Path

import httpx
import numpy as np
from measurement import Measurement, ScalingTable, measure_call, measure_command, measure_seconds
from serving_load import run_server
from speed_inputs import convert_to_surface, ensure_cohort, generate_tooth_mesh, write_jaw

import raydent
from raydent import metrics
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.sampling import sample_surface_points
from raydent.model.model import Model
from raydent.model.scan_segmentation import segment_scan
from raydent.teeth.compare import compare

VERTEX_COUNTS = (400, 10_000, 100_000)
JAW_VERTEX_COUNT = 300_000


def translate_file(model: Model, path: Path) -> None:
    scan = segment_scan(model, read_scan(path))
    plan = model.plan_translation("old", "young")
    outcomes = model.predict_outcomes(scan.aligned_scans, plan)
    scan, predictions = scan.attach_outcomes(model, plan, outcomes)
    scan.serialize_translations([prediction.apply_outcome() for prediction in predictions])


def benchmark_sizes(work_directory: Path) -> None:
    table, model_directory = ScalingTable(), ensure_cohort(work_directory, 100) / "model"
    model = raydent.load(model_directory)
    with (
        run_server("-m", "raydent", "serve", model_directory) as server,
        httpx.Client(timeout=60, trust_env=False) as client,
    ):

        def post_files(**paths: Path) -> None:
            files = {field: (path.name, path.read_bytes()) for field, path in paths.items()}
            client.post(f"{server.url}/translate?from=young&to=old", files=files).raise_for_status()

        def benchmark_interfaces(kind: str, size: int, path: Path, **extra_files: Path) -> None:
            direct = measure_call(partial(translate_file, model, path))
            table.add_row(f"Python, file to file, {kind}", size, direct)
            translate = (
                "translate",
                model_directory,
                path,
                "--from",
                "young",
                "--to",
                "old",
                "--out",
                work_directory / "out",
            )
            table.add_row(f"raydent translate, {kind}", size, measure_command(*translate))
            time_s = measure_seconds(partial(post_files, scan=path, **extra_files))
            table.add_row(f"HTTP, {kind}", size, Measurement(time_s, server.measure_memory_mb()))

        for size in VERTEX_COUNTS:
            for suffix in ("ply", "stl", "obj"):
                generate_tooth_mesh(size).export(path := work_directory / f"young{size}.{suffix}")
                benchmark_interfaces(suffix.upper(), size, path)
        write_jaw(jaw := work_directory / "jaw_upper.obj", JAW_VERTEX_COUNT)
        benchmark_interfaces("jaw", JAW_VERTEX_COUNT, jaw, labels=jaw.with_suffix(".json"))

    for size in VERTEX_COUNTS:
        young, old = generate_tooth_mesh(size), generate_tooth_mesh(size, age=50)
        for kind, scan in (("mesh", young), ("cloud", np.array(young.vertices))):
            table.add_row(
                f"model.translate, {kind}",
                size,
                measure_call(partial(model.translate, scan, "old")),
            )
        table.add_row(
            "compare in Python",
            size,
            measure_call(partial(compare, convert_to_surface(young), convert_to_surface(old)), 3),
        )
        old.export(old_path := work_directory / f"old{size}.ply")
        measurement = measure_command(
            "compare",
            work_directory / f"young{size}.ply",
            old_path,
            "--out",
            work_directory / "compared",
        )
        table.add_row("raydent compare", size, measurement)
        clouds = [
            sample_surface_points(convert_to_surface(young), size, np.random.default_rng(seed))
            for seed in (0, 1)
        ]
        for distance in (metrics.chamfer, metrics.emd):
            table.add_row(
                f"metrics.{distance.__name__}", size, measure_call(partial(distance, *clouds), 1)
            )

"""Each headline measurement beside its baseline."""

import runpy
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from measurement import measure_seconds, print_comparison
from speed_inputs import (
    compute_reconstruction_error_mm,
    convert_to_surface,
    ensure_cohort,
    generate_tooth_mesh,
)
from threadpoolctl import threadpool_limits

import raydent
from raydent.data.dataset import Dataset
from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.model.model import Model
from raydent.model.serialization import ModelMetadata, build_untrained_pipeline
from raydent.networks.vfnet import VFNet
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.config import load_settings
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext

PYTORCH3D = runpy.run_path(str(Path(__file__).parents[1] / "tests/pytorch3d_reference.py"))
TARGET_ERROR_MM = 0.05


def measure_startup_s(*arguments: object) -> float:
    command_line = [sys.executable, *map(str, arguments)]
    return measure_seconds(partial(subprocess.run, command_line, check=True, capture_output=True))


def benchmark_peers(work_directory: Path) -> None:
    cohort_directory = ensure_cohort(work_directory, 1000)
    dataset, model = Dataset(cohort_directory / "dataset"), raydent.load(cohort_directory / "model")
    generate_tooth_mesh(10_000).export(scan_path := work_directory / "one.ply")
    torch_s = measure_startup_s("-c", "import torch")
    print_comparison(
        "raydent --help", measure_startup_s("-m", "raydent", "--help"), "import torch", torch_s
    )
    translate = (
        "translate",
        cohort_directory / "model",
        scan_path,
        "--from",
        "young",
        "--to",
        "old",
        "--out",
        work_directory / "one",
    )
    print_comparison(
        "raydent translate, cold",
        measure_startup_s("-m", "raydent", *translate),
        "import torch",
        torch_s,
    )

    with threadpool_limits(1):
        clouds = np.array(dataset.points[:20])
        pytorch3d_timing = PYTORCH3D["run_reference"](
            "time_chamfer", a=clouds[:, :2048], b=clouds[:, 2048:]
        )
        meshes = [generate_tooth_mesh(10_000, 20 + 5 * index, 7000 + index) for index in range(12)]
        for kind, inputs in ("mesh", meshes), ("cloud", [np.array(m.vertices) for m in meshes]):
            raydent_s = np.mean(
                [measure_seconds(partial(model.translate, scan, "old")) for scan in inputs]
            )
            name = f"model.translate, a {kind}, one core"
            print_comparison(
                name, raydent_s, "pytorch3d's Chamfer", float(pytorch3d_timing["seconds"])
            )
        benchmark_registration(model)
    raydent_s = np.mean([measure_seconds(partial(model.translate, scan, "old")) for scan in meshes])
    print_comparison(
        "model.translate, a mesh, default threads",
        raydent_s,
        "the same",
        float(pytorch3d_timing["seconds"]),
    )

    metadata = ModelMetadata(cohort=dataset.cohort, settings=load_settings("paper"))
    paper_model = Model(
        metadata, build_untrained_pipeline(metadata, model.template).eval()
    )  # Weights do not change its speed.
    scans = [dataset.load_test_scan(index) for index in dataset.get_rows("test")[:32]]

    def translate_batch(timed_model: Model) -> None:
        timed_model.translate_aligned_scans([timed_model.align_scan(scan) for scan in scans], 0, 1)

    start = time.perf_counter()
    translate_batch(paper_model)
    baseline_s = time.perf_counter() - start
    print_comparison(
        "32 teeth, pose included",
        measure_seconds(partial(translate_batch, model)),
        "paper",
        baseline_s,
    )

    raydent_s, _ = measure_time_to_target_error(dataset, "quick", np.inf)
    baseline_s, reached_mm = measure_time_to_target_error(dataset, "paper", 20 * raydent_s)
    print_comparison(
        f"Training to {TARGET_ERROR_MM} mm",
        raydent_s,
        f"paper, stopped at {reached_mm:.2f} mm",
        baseline_s,
    )


def benchmark_registration(model: Model, count: int = 8) -> None:
    """A registration fails if its mean vertex error against the true pose is 1.5 mm or more."""
    template = model.template.chart.convert_to_mesh(
        model.template.radii, model.template.support_mask
    )
    template_mesh = trimesh.Trimesh(template.vertices, template.faces)
    methods = {
        "raydent": lambda mesh: (
            find_pose(convert_to_surface(mesh), model.template, "right").transform
        ),
        "trimesh": lambda mesh: trimesh.registration.mesh_other(mesh, template_mesh, scale=False)[
            0
        ],
    }
    elapsed_s, failure_counts = dict.fromkeys(methods, 0.0), dict.fromkeys(methods, count)
    for index in range(count):
        upright = SimulatedMolar(9000 + index).generate_scan(20 + 8 * index)
        scan = rigid_transform.transform_surface(
            rigid_transform.sample_random_transform(np.random.default_rng(index)), upright
        )
        for name, method in methods.items():
            start = time.perf_counter()
            with suppress(ScanError):
                aligned = rigid_transform.transform_points(
                    method(trimesh.Trimesh(scan.vertices, scan.faces, process=False)), scan.vertices
                )
                failure_counts[name] -= (
                    np.linalg.norm(aligned - upright.vertices, axis=1).mean() < 1.5
                )
            elapsed_s[name] += (time.perf_counter() - start) / count
    raydent_failures, baseline_failures = (
        f"{failure_counts[name]} of {count} failed" for name in methods
    )
    print_comparison(
        f"Pose, {raydent_failures}",
        elapsed_s["raydent"],
        f"mesh_other, {baseline_failures}",
        elapsed_s["trimesh"],
    )


def measure_time_to_target_error(
    dataset: Dataset, preset: str, timeout_s: float
) -> tuple[float, float]:
    """Training seconds to reach TARGET_ERROR_MM, excluding Ray and evaluation, and the error."""
    settings, start = load_settings(preset), time.perf_counter()
    network = build_untrained_pipeline(
        ModelMetadata(cohort=dataset.cohort, settings=settings), dataset.template
    ).autoencoder
    if isinstance(network, VFNet):
        network.initialize_from_data(dataset)
    loop = TrainingLoop(
        network.build_objective(dataset),
        settings.vfnet.training,
        0,
        DistributedContext(),
    )
    elapsed_s = 0.0
    while True:
        loop.run_step()
        elapsed_s += time.perf_counter() - start
        error_mm = compute_reconstruction_error_mm(
            network.eval(), dataset, dataset.get_rows("test")[:4], "cpu"
        )
        if error_mm <= TARGET_ERROR_MM or elapsed_s > timeout_s:
            return elapsed_s, error_mm
        start = time.perf_counter()

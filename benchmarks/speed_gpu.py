"""The `full` preset through Ray Train: its time and accuracy, and GPU utilization."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from measurement import measure_command, measure_seconds
from speed_inputs import compute_reconstruction_error_mm, ensure_cohort

import raydent
from raydent.data.dataset import Dataset
from raydent.networks.batches import load_crown_batch

TOOTH_COUNT = 10_000
SAMPLE_INTERVAL_MS = 250


def benchmark_gpu(work_directory: Path) -> None:
    if not torch.cuda.is_available():
        print("There is no GPU, so `full` is not timed")
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    ensure_cohort(work_directory, TOOTH_COUNT)
    with sample_gpu_utilization() as percentages:
        cohort_directory = train_full(work_directory, TOOTH_COUNT)
    active = np.trim_zeros(percentages)
    print(
        f"GPU utilization: {np.mean(active):.0f}%"
        f" in the {len(active) * SAMPLE_INTERVAL_MS / 1000:.0f} s"
        f" from its first kernel to its last; {np.mean(percentages):.0f}% over the command"
    )
    print(f"Samples, {SAMPLE_INTERVAL_MS} ms apart:", *map(int, active))
    evaluate_full_model(cohort_directory, "cuda")


def train_full(work_directory: Path, tooth_count: int, *options: object) -> Path:
    cohort_directory = ensure_cohort(work_directory, tooth_count)
    measurement = measure_command(
        "train",
        cohort_directory / "dataset",
        "--preset",
        "full",
        "--out",
        cohort_directory / "full",
        *options,
    )
    print(
        f"`full` on {tooth_count:,} teeth: {measurement.seconds:.0f} s,"
        f" {measurement.peak_mb:.0f} MB"
    )
    return cohort_directory


def evaluate_full_model(cohort_directory: Path, device: str) -> None:
    dataset, model = (
        Dataset(cohort_directory / "dataset"),
        raydent.load(cohort_directory / "full", device),
    )
    rows, pipeline = dataset.get_rows("test")[:256], model.pipeline
    error_mm = compute_reconstruction_error_mm(pipeline.autoencoder, dataset, rows[:64], device)
    print(f"Unseen teeth decode {error_mm:.4f} mm from their surface")
    crowns = load_crown_batch(dataset, rows, 0, device)
    scans = [dataset.load_test_scan(row) for row in rows]

    def run_networks() -> None:
        latents = pipeline.encode_crowns(crowns)
        pipeline.decode_displacements(crowns, latents, pipeline.translate_latents(latents, 0, 1))

    def run_translation() -> None:
        model.translate_aligned_scans([model.align_scan(scan) for scan in scans], 0, 1)

    for name, function in (
        ("The three stages", run_networks),
        ("With registration, on one core", run_translation),
    ):
        print(f"{name}: {len(rows) / measure_seconds(function, 3):.0f} teeth a second")


@contextmanager
def sample_gpu_utilization() -> Iterator[list[float]]:
    """The list is filled at the end, with each GPU's percentage every `SAMPLE_INTERVAL_MS`."""
    query = [
        "nvidia-smi",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        f"--loop-ms={SAMPLE_INTERVAL_MS}",
    ]
    percentages: list[float] = []
    with tempfile.TemporaryFile() as log, subprocess.Popen(query, stdout=log) as monitor:
        try:
            yield percentages
        finally:
            monitor.terminate()
        log.seek(0)
        percentages += map(float, log.read().split())

"""The error added by fillings in 1/3 of old teeth: python benchmarks/fillings.py WORK_DIR

Trains the quick preset on the same simulated people with and without fillings. Existing directories
in WORK_DIR are reused.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import raydent
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.evaluation.ground_truth import GroundTruth
from raydent.model.serialization import ModelMetadata, write_model
from raydent.storage import open_blob_store
from raydent.training.config import load_settings
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner


def measure_errors(directory: Path, filling_fraction: float) -> dict[str, float]:
    cohort_directory, dataset_directory, model_directory = (
        directory / "cohort",
        directory / "dataset",
        directory / "model",
    )
    if not cohort_directory.exists():
        simulate_cohort(cohort_directory, filling_fraction=filling_fraction)
    if not dataset_directory.exists():
        prepare_dataset(
            cohort_directory / "scans", cohort_directory / "manifest.csv", dataset_directory
        )
    dataset = Dataset(dataset_directory)
    if not model_directory.exists():
        settings = load_settings("quick", None)
        pipeline = train_model(
            StageRunner(open_blob_store(directory / "stages")), dataset, settings
        )
        model_directory.mkdir()
        write_model(
            model_directory, ModelMetadata(cohort=dataset.cohort, settings=settings), pipeline
        )
    model = raydent.load(model_directory)
    with (cohort_directory / "manifest.csv").open() as file:
        filled_files = {row["file"] for row in csv.DictReader(file) if row.get("restoration")}
    error_samples: dict[str, list[tuple[float, float]]] = {}
    for source, target in (("young", "old"), ("old", "young")):
        for row in dataset.get_rows("test", source):
            scan, name = dataset.load_test_scan(row), dataset.teeth[row].file
            (translation,) = model.translate_aligned_scans(
                [model.align_scan(scan)], *model.resolve_direction(target)
            )
            error = GroundTruth.from_file(scan, cohort_directory / "truth" / name).score_vertices(
                translation.vertices
            )["error"]
            for label in (
                f"to {target}",
                f"to {target}, {'filled' if name in filled_files else 'sound'}",
            ):
                error_samples.setdefault(label, []).extend(error)
    return {label: np.divide(*np.sum(pairs, axis=0)) for label, pairs in error_samples.items()}


if __name__ == "__main__":
    for name, fraction in (("without", 0), ("with", 1 / 3)):
        for label, error in measure_errors(Path(sys.argv[1], name), fraction).items():
            print(f"{name} fillings, {label}: {error:.3f}", flush=True)

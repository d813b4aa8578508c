"""The error of default models against the ground truth, on held-out patients.

python benchmarks/accuracy.py simulated|ages [--seed S]
RAYDENT_REAL_DATA=DIR python benchmarks/accuracy.py worn|molars [--seed S]

Training runs in this process, through the same loop as under Ray.
"""

import argparse
import csv
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from raydent.csv_export import format_csv
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.errors import ScanError
from raydent.evaluation.confidence_intervals import (
    Scores,
    create_mean_samples,
    estimate_intervals,
    pool_scores,
)
from raydent.evaluation.ground_truth import GroundTruth
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model, Translation
from raydent.model.serialization import ModelMetadata
from raydent.storage import open_blob_store
from raydent.teeth.crown import extract_crown
from raydent.teeth.pose import update_pose
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.config import load_settings
from raydent.training.recipe import train_classifier, train_model
from raydent.training.stage_runner import StageRunner

FOLD_COUNT = 5


def train_quick_model(
    scans: Path, manifest: Path, work_directory: Path, translator: str = "ddib"
) -> tuple[Dataset, Model]:
    prepare_dataset(scans, manifest, work_directory / "dataset")
    dataset, settings = (
        Dataset(work_directory / "dataset"),
        load_settings("quick", translator=translator),
    )
    pipeline = train_model(
        StageRunner(open_blob_store(work_directory / "store")), dataset, settings
    )
    return dataset, Model(ModelMetadata(cohort=dataset.cohort, settings=settings), pipeline)


def translate_scan(model: Model, scan: Surface, source: float, target: float) -> Translation:
    return model.translate_aligned_scans([model.align_scan(scan)], source, target)[0]


def compute_mean_distance_samples(first: FloatArray, second: FloatArray) -> list:
    return create_mean_samples(np.linalg.norm(first - second, axis=1).mean())


def print_scores(score_groups: list[Scores]) -> None:
    scores = pool_scores(score_groups)
    for name, estimate in estimate_intervals(scores).items():
        worst = max(
            numerator / denominator for numerator, denominator in scores[name] if denominator
        )
        print(f"{name:42} {estimate['value']:9.5f}  ", end="")
        print(f"({estimate['low']:.5f} to {estimate['high']:.5f}; greatest {worst:.5f})")


def score_test_teeth(dataset: Dataset, model: Model, truth: Path) -> Iterator[Scores]:
    for row in dataset.get_rows("test"):
        tooth, scan = dataset.teeth[row], dataset.load_test_scan(row)
        source = model.domains.index(str(tooth.domain))
        forward = translate_scan(model, scan, source, 1 - source)
        backward = translate_scan(model, Surface(forward.vertices, scan.faces), 1 - source, source)
        scores = GroundTruth.from_file(scan, truth / tooth.file).score_vertices(forward.vertices)
        yield {
            f"error, to {model.domains[1 - source]}": scores["error"],
            "unchanged vertices, mm": scores["elsewhere_mm"],
            f"scan to scan and back, from {tooth.domain}, mm": compute_mean_distance_samples(
                backward.vertices, scan.vertices
            ),
            "side accuracy": create_mean_samples(forward.pose.side == tooth.side),
            **_score_networks(model, scan, forward, source),
            **_score_invariance(model, scan, forward, source, np.random.default_rng(row)),
        }


@torch.inference_mode()
def _score_networks(model: Model, scan: Surface, forward: Translation, source: int) -> Scores:
    pipeline = model.pipeline
    crowns = model.collate_crowns([extract_crown(scan, forward.pose, model.template, 2048)])
    latents = pipeline.encode_crowns(crowns)
    backward = pipeline.translate_latents(
        pipeline.translate_latents(latents, source, 1 - source), 1 - source, source
    )
    points, cycled = (
        pipeline.autoencoder.decode_points(crowns, latents, z)[0].numpy()
        for z in (latents, backward)
    )
    surface = rigid_transform.transform_surface(forward.pose.transform, scan)
    is_scanned = (
        compute_surface_distances_mm(crowns.points[0].numpy(), surface) < 1e-3
    )  # Not the filled-in parts.
    return {
        "reconstruction to surface, mm": create_mean_samples(
            compute_surface_distances_mm(points[is_scanned], surface).mean()
        ),
        "latent cycle, mm": compute_mean_distance_samples(points, cycled),
    }


def _score_invariance(
    model: Model, scan: Surface, forward: Translation, source: int, rng: np.random.Generator
) -> Scores:
    transform = rigid_transform.sample_random_transform(rng) @ rigid_transform.X_REFLECTION
    mirrored = translate_scan(
        model, rigid_transform.transform_surface(transform, scan), source, 1 - source
    )
    cloud = translate_scan(
        model, Surface.from_arrays(sample_surface_points(scan, 2048, rng)), source, 1 - source
    )
    return {
        "other pose, side and winding, mm": compute_mean_distance_samples(
            mirrored.vertices, rigid_transform.transform_points(transform, forward.vertices)
        ),
        "as a cloud of 2,048 points, mm": create_mean_samples(
            compute_surface_distances_mm(
                cloud.vertices, Surface(forward.vertices, scan.faces)
            ).mean()
        ),
    }


def iterate_fold_manifests(manifest: Path, work_directory: Path, seed: int) -> Iterator[Path]:
    """Manifests in which each patient is a test patient once; a sixth of the rest validate."""
    rows = list(csv.DictReader(manifest.read_text().splitlines()))
    patients = np.random.default_rng(seed).permutation(sorted({row["patient"] for row in rows}))
    for fold in range(FOLD_COUNT):
        remaining_patients = [
            patient for i, patient in enumerate(patients) if i % FOLD_COUNT != fold
        ]
        splits = {
            patient: "train" if i % 6 else "val" for i, patient in enumerate(remaining_patients)
        }
        split_rows = [row | {"split": splits.get(row["patient"], "test")} for row in rows]
        (work_directory / "fold.csv").write_text(format_csv(split_rows))
        yield work_directory / "fold.csv"


def benchmark_simulated(work_directory: Path, seed: int) -> None:
    simulate_cohort(work_directory / "teeth", 1000, seed)
    dataset, model = train_quick_model(
        work_directory / "teeth/scans", work_directory / "teeth/manifest.csv", work_directory
    )
    print_scores(list(score_test_teeth(dataset, model, work_directory / "teeth/truth")))


def benchmark_worn(work_directory: Path, seed: int) -> None:
    data_directory, score_groups = Path(os.environ["RAYDENT_REAL_DATA"]), []
    for manifest in iterate_fold_manifests(data_directory / "worn/ages.csv", work_directory, seed):
        dataset, model = train_quick_model(data_directory / "worn/scans", manifest, work_directory)
        score_groups += score_test_teeth(dataset, model, data_directory / "worn/truth")
    print_scores(score_groups)
    for path in sorted(
        [*data_directory.glob("wear_series/*.ply"), *data_directory.glob("scanners/*[jyl]")]
    ):
        try:
            print(path.name, translate_scan(model, read_scan(path).surface, 0, 1).change)
        except ScanError as error:
            print(path.name, error)


def benchmark_molars(work_directory: Path, seed: int) -> None:
    data_directory, score_groups = Path(os.environ["RAYDENT_REAL_DATA"], "molars"), []
    for manifest in iterate_fold_manifests(data_directory / "groups.csv", work_directory, seed):
        dataset, model = train_quick_model(data_directory, manifest, work_directory)
        classifier = train_classifier(
            StageRunner(open_blob_store(work_directory / "store")), dataset, model.metadata.settings
        )
        for row in dataset.get_rows("test"):
            scan, source = (
                dataset.load_test_scan(row),
                model.domains.index(dataset.teeth[row].domain),
            )
            tooth = model.align_scan(scan, dataset.teeth[row].side)
            result = model.translate_aligned_scans([tooth], source, 1 - source)[0]
            translated_surface = Surface(result.vertices, scan.faces)
            for label, surface, expected_domain in (
                ("real", scan, source),
                ("translated", translated_surface, 1 - source),
            ):
                pose = update_pose(surface, tooth.pose, model.template)
                points = extract_crown(surface, pose, model.template, 2048).points
                predicted_domain = classifier(torch.tensor(points[None]).float()).argmax().item()
                name = f"{label}, classified as {model.domains[expected_domain]}"
                is_correct = predicted_domain == expected_domain
                score_groups.append({name: create_mean_samples(is_correct)})
    print_scores(score_groups)


def benchmark_ages(work_directory: Path, seed: int) -> None:
    simulate_cohort(work_directory / "teeth", 1500, seed, all_ages=True)
    _, model = train_quick_model(
        work_directory / "teeth/scans", work_directory / "teeth/manifest.csv", work_directory, "age"
    )
    score_groups = []
    for person in range(150):
        scan, *truths = SimulatedMolar((seed, person, 2)).generate_series([20, 45, 80], gum_age=20)
        tooth = model.align_scan(scan)
        translations_by_age = {
            age: model.translate_aligned_scans([tooth], 20, age)[0] for age in range(20, 90, 5)
        }
        chained = translate_scan(
            model, Surface(translations_by_age[45].vertices, scan.faces), 45, 70
        )
        volumes = [translation.change.volume_mm3 for translation in translations_by_age.values()]
        score_groups.append(
            {"volume falls at every step": create_mean_samples((np.diff(volumes) < 0).all())}
        )
        score_groups.append(
            {
                "20 to 45 to 70, mm": compute_mean_distance_samples(
                    chained.vertices, translations_by_age[70].vertices
                )
            }
        )
        for true_age, surface in zip((45, 80), truths, strict=True):
            truth = GroundTruth.from_surface(scan, surface)
            for age in (45, 80):
                error = truth.score_vertices(translations_by_age[age].vertices)["error"]
                score_groups.append({f"error at {true_age} of the result for {age}": error})
    print_scores(score_groups)


if __name__ == "__main__":
    benchmarks = {
        function.__name__.removeprefix("benchmark_"): function
        for function in (
            benchmark_simulated,
            benchmark_worn,
            benchmark_molars,
            benchmark_ages,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=benchmarks)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[arguments.check](Path(directory), arguments.seed)

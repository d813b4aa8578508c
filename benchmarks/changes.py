"""How well the default model learns each kind of change, beside its baselines.

python benchmarks/changes.py WORK_DIR even|attachment|chip|erosion|facet|wall [--seed S]
python benchmarks/changes.py WORK_DIR worn|null --real-data DIR [--seed S]

`worn` cross-validates on the scans, ages.csv and truth in DIR. `null` randomizes their ages.
Training runs in this process, and a repeated command reuses WORK_DIR. A config.yaml beside the
directory of a dataset overrides the `quick` preset for it.
"""

import argparse
import csv
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from accuracy import iterate_fold_manifests, print_scores

from raydent.csv_export import format_csv
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.evaluation import systems
from raydent.evaluation.ablation import remove_networks
from raydent.evaluation.confidence_intervals import Scores, create_mean_samples
from raydent.evaluation.ground_truth import GroundTruth
from raydent.model.model import AlignedScan, Model
from raydent.model.outcomes import TranslationPlan
from raydent.model.serialization import create_model_metadata, write_model
from raydent.storage import open_blob_store
from raydent.teeth.displacement import measure_change
from raydent.teeth.simulator.alterations import ALTERATIONS
from raydent.training.config import load_settings
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner

TEETH_PER_DOMAIN, SCORED_TEETH_PER_DOMAIN = 500, 50
NULL_DRAW_COUNT = 3


def train_systems(
    scans: Path, manifest: Path, directory: Path, includes_vfnet: bool
) -> tuple[Dataset, list[systems.EvaluatedSystem]]:
    """Return the dataset, and the default model followed by its baselines."""
    if not (directory / "dataset").exists():
        prepare_dataset(scans, manifest, directory / "dataset")
    dataset, cache = Dataset(directory / "dataset"), open_blob_store(directory / "store")
    models, config = {}, next(directory.parent.glob("config.yaml"), None)
    for autoencoder in ("grid", "vfnet")[: 1 + includes_vfnet]:
        settings, start = (
            load_settings("quick", config, autoencoder=autoencoder),
            time.process_time(),
        )
        pipeline = train_model(StageRunner(cache), dataset, settings).eval()
        print(f"Trained {autoencoder} in {time.process_time() - start:.0f} CPU s", flush=True)
        models[autoencoder] = model = Model(create_model_metadata(dataset, settings), pipeline)
        (directory / autoencoder).mkdir(exist_ok=True)
        write_model(directory / autoencoder, model.metadata, pipeline)
    baselines = systems.create_baseline_systems(remove_networks(models["grid"], dataset, cache))
    trained = [systems.create_trained_system(name, model) for name, model in models.items()]
    return dataset, trained + [system for system in baselines if system.bridge]


def score_tooth(
    system: systems.EvaluatedSystem, tooth: AlignedScan, source: int, truth: GroundTruth
) -> Scores:
    model, bridge = system.model, system.bridge
    if not system.has_outcome_range:
        output = model.pipeline.translate_crowns(
            model.collate_crowns([tooth.crown]), lambda latents: bridge(latents, source, 1 - source)
        )
        return truth.score_vertices(
            model.apply_displacement(tooth, output.displacements_mm[0]).vertices
        )
    (outcomes,) = model.predict_outcomes([tooth], TranslationPlan(source, 1 - source))
    radii = tooth.crown.fine_radii
    low, high = (measure_change(radii, radii + b, model.template) for b in outcomes.bounds_mm)
    true_volume_mm3 = truth.measure_volume_change_mm3(tooth, model.template)
    latents = model.pipeline.encode_crowns(model.collate_crowns([tooth.crown]))
    is_rejected, is_repeat_rejected = (
        model.pipeline.translator.find_domain_mismatches(latents, claimed, 1 - claimed).item()
        for claimed in (source, 1 - source)
    )
    return truth.score_vertices(model.apply_displacement(tooth, outcomes.median_mm).vertices) | {
        "in interval": create_mean_samples(low.volume_mm3 <= true_volume_mm3 <= high.volume_mm3),
        "rejected": create_mean_samples(is_rejected),
        "rejected to own domain": create_mean_samples(is_repeat_rejected),
    }


def score_systems(
    dataset: Dataset, trained: list[systems.EvaluatedSystem], truth_directory: Path
) -> Iterator[Scores]:
    for source, domain in enumerate(dataset.cohort.domains):
        for row in dataset.get_rows("test", domain)[:SCORED_TEETH_PER_DOMAIN]:
            scan, record = dataset.load_test_scan(row), dataset.teeth[row]
            truth = GroundTruth.from_file(scan, truth_directory / record.file)
            tooth = trained[0].model.align_scan(scan, record.side)
            yield {
                f"{domain}: {system.name}: {name}": samples
                for system in trained
                for name, samples in score_tooth(system, tooth, source, truth).items()
            }


def benchmark_simulated(directory: Path, change: str, seed: int) -> None:
    cohort, is_even = directory / "cohort", change == "even"
    if not cohort.exists():
        simulate_cohort(cohort, 2 * TEETH_PER_DOMAIN, seed, change=None if is_even else change)
    dataset, trained = train_systems(cohort / "scans", cohort / "manifest.csv", directory, is_even)
    print_scores(list(score_systems(dataset, trained, cohort / "truth")))


def benchmark_worn(directory: Path, real_data: Path, seed: int) -> None:
    scores = []
    for fold, manifest in enumerate(
        iterate_fold_manifests(real_data / "ages.csv", directory, seed)
    ):
        dataset, trained = train_systems(real_data / "scans", manifest, directory / str(fold), True)
        scores += score_systems(dataset, trained, real_data / "truth")
    print_scores(scores)


def benchmark_null(directory: Path, real_data: Path, seed: int) -> None:
    """Print the mean change that a model makes between groups that do not differ."""
    with (real_data / "ages.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["file"] = f"{'scans' if float(row['age']) < 45 else 'truth'}/{row['file']}"
    patients = sorted({row["patient"] for row in rows})
    for draw in range(NULL_DRAW_COUNT):
        ranks = np.random.default_rng((seed, draw)).permutation(len(patients))
        ages = dict(zip(patients, 20 + 50 * (ranks % 2), strict=True))
        manifest = directory / f"ages-{draw}.csv"
        manifest.write_text(format_csv([row | {"age": ages[row["patient"]]} for row in rows]))
        dataset, (default, *_) = train_systems(real_data, manifest, directory / str(draw), False)
        model = default.model
        teeth = [model.align_scan(dataset.load_test_scan(row)) for row in dataset.get_rows("test")]
        volumes = [each.change.volume_mm3 for each in model.translate_aligned_scans(teeth, 0, 1)]
        print(f"Draw {draw}: mean change {np.mean(volumes):.2f} mm3 on {len(teeth)} test teeth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("task", choices=["even", *ALTERATIONS, "worn", "null"])
    parser.add_argument("--real-data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    directory = arguments.work_directory / f"{arguments.task}-{arguments.seed}"
    directory.mkdir(parents=True, exist_ok=True)
    if benchmark := {"worn": benchmark_worn, "null": benchmark_null}.get(arguments.task):
        if not arguments.real_data:
            parser.error(f"{arguments.task} needs --real-data")
        benchmark(directory, arguments.real_data, arguments.seed)
    else:
        benchmark_simulated(directory, arguments.task, arguments.seed)


if __name__ == "__main__":
    main()

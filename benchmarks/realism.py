"""Set scores of one sample per tooth, beside real teeth: python benchmarks/realism.py DIRECTORY

DIRECTORY is the WORK_DIR/even-S of `changes.py`. The test teeth are new people,
and the oracle is the model's own dataset.
"""

import argparse
from pathlib import Path

import numpy as np

import raydent
from raydent import metrics
from raydent.data.dataset import Dataset
from raydent.evaluation.evaluation_set import EVALUATION_POINT_COUNT
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model
from raydent.model.outcomes import TranslationPlan
from raydent.teeth.crown import extract_crown
from raydent.teeth.simulator import SimulatedMolar

AGE_RANGES = [(14, 25), (63, 89)]
TRUE_AGES = [70, 20]  # Of each domain's teeth after translation, as in `simulate`'s truth.


def sample_cloud(model: Model, scan: Surface, rng: np.random.Generator) -> FloatArray:
    pose, seed = model.align_scan(scan, "right").pose, int(rng.integers(2**32))
    crown = extract_crown(scan, pose, model.template, EVALUATION_POINT_COUNT, seed)
    return crown.points.astype(np.float32)


def generate_clouds(model: Model, source: int, tooth_count: int) -> dict[str, FloatArray]:
    """Return clouds of new teeth of the domain `source`, and of their outcomes in the other."""
    rng, rows = np.random.default_rng(source), []
    for index in range(tooth_count):
        age = int(rng.integers(*AGE_RANGES[source], endpoint=True))
        scan, truth = SimulatedMolar((source, index, 9)).generate_series(
            [age, TRUE_AGES[source]], gum_age=age
        )
        tooth = model.align_scan(scan, "right")
        plan = TranslationPlan(source, 1 - source, sample_numbers=(1,))
        (outcomes,) = model.predict_outcomes([tooth], plan)
        translated = [
            Surface(model.apply_displacement(tooth, displacement_mm).vertices, scan.faces)
            for displacement_mm in (outcomes.median_mm, outcomes.samples_mm[0])
        ]
        rows.append([sample_cloud(model, surface, rng) for surface in (scan, truth, *translated)])
    return dict(zip(("scan", "truth", "median", "sample"), np.stack(rows, axis=1), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--teeth", type=int, default=500, help="per domain")
    arguments = parser.parse_args()
    model = raydent.load(arguments.directory / "grid")
    dataset = Dataset(arguments.directory / "dataset")
    clouds = [generate_clouds(model, source, arguments.teeth) for source in (0, 1)]
    for source, outcomes in enumerate(clouds):
        for name in ("median", "truth"):
            nearest = metrics.nearest(outcomes[name], outcomes["scan"], "cd")
            rate = (nearest.index == np.arange(arguments.teeth)).mean()
            print(f"From {model.domains[source]}, {name}: nearest source is its own, {rate:.1%}")
    for metric in ("cd", "emd"):
        for target, domain in enumerate(model.domains):
            rows = [row for row, tooth in enumerate(dataset.teeth) if tooth.domain == domain]
            oracle = dataset.points[rows[: arguments.teeth], :EVALUATION_POINT_COUNT]
            reference = clouds[target]["scan"]
            within = metrics.nearest_within(reference, metric)
            for name, generated in ("sample", clouds[1 - target]["sample"]), ("oracle", oracle):
                scores = metrics.neighbours(generated, reference, metric, within_reference=within)
                print(
                    f"To {domain}, {metric}, {name}: 1-NNA {scores.nna:.1%}, COV {scores.cov:.1%}"
                )


if __name__ == "__main__":
    main()

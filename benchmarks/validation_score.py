"""Whether the validation score ranks translators as their true error does.

python benchmarks/validation_score.py DIRECTORY

DIRECTORY is a WORK_DIR/TASK-S that `changes.py` wrote for a simulated task. The translators are its
model, the baselines, and damaged copies. Scores use validation teeth, and errors use test teeth.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from raydent.data.dataset import Dataset
from raydent.evaluation.ablation import remove_networks
from raydent.evaluation.ground_truth import WEAR_THRESHOLD_MM
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.radial_map import average_to_coarse_grid
from raydent.geometry.rigid_transform import transform_surface
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.model.model import Model
from raydent.networks.batches import iterate_crown_batches
from raydent.storage.blob_store import LocalBlobStore
from raydent.teeth.pose import find_pose
from raydent.training.validation_score import ValidationScorer, sum_score_terms_mm

TEST_TEETH_PER_DOMAIN = 40


def compute_true_displacement(dataset: Dataset, cohort: Path, row: int) -> FloatArray:
    tooth, template = dataset.teeth[row], dataset.template
    scan, truth = (read_scan(cohort / name / tooth.file).surface for name in ("scans", "truth"))
    pose = find_pose(scan, template, tooth.side)
    radii = template.chart.compute_radial_map(transform_surface(pose.transform, truth))
    return np.nan_to_num(radii - pose.radii)


def translate_rows(
    model: Model, bridge: Callable, dataset: Dataset, rows: IndexArray, source: int
) -> FloatArray:
    transform = partial(bridge, source=source, target=1 - source)
    point_count = model.pipeline.autoencoder.encoder_point_count
    outputs = (
        model.pipeline.translate_crowns(crowns, transform).displacements_mm
        for crowns in iterate_crown_batches(dataset, rows, point_count, "cpu")
    )
    return np.concatenate(list(map(average_to_coarse_grid, outputs)))


def list_displacements(
    model: Model, linear: Model, dataset: Dataset, rows: IndexArray, source: int
) -> dict[str, FloatArray]:
    """Return each translator's displacements of `rows`."""
    translator, radii = linear.pipeline.translator, dataset.radii[rows]
    trained = translate_rows(model, model.pipeline.translate_latents, dataset, rows, source)
    noise = np.random.default_rng(0).normal(size=trained.shape)
    noise = ndimage.gaussian_filter(noise, 3, axes=(1, 2))
    return {
        "trained": trained,
        "no networks": translate_rows(
            linear, translator.apply_gaussian_transport, dataset, rows, source
        ),
        "mean shift": translate_rows(linear, translator.apply_mean_shift, dataset, rows, source),
        "nothing": 0 * trained,
        **{f"times {gain}": gain * trained for gain in (0.5, 0.75, 1.25, 1.5)},
        "blurred": ndimage.gaussian_filter(trained, 2.5, axes=(1, 2)),
        "displaced": np.roll(trained, 3, axis=1),
        "noisy": trained + 0.03 * noise / noise.std(),
        "another's change": np.roll(trained, 1, axis=0),
        "another's tooth": np.roll(radii + trained, 1, axis=0) - radii,
    }


def main() -> None:
    directory = Path(sys.argv[1])
    dataset, model = Dataset(directory / "dataset"), Model.load(directory / "grid")
    linear = remove_networks(model, dataset, LocalBlobStore(directory / "store"))
    template, domains = dataset.template, dataset.cohort.domains
    weights = (
        template.area_mm2 * template.region_mask / template.area_mm2[template.region_mask].sum()
    )
    errors, displacements = [], {}
    for source, domain in enumerate(domains):
        rows = dataset.get_rows("test", domain)[:TEST_TEETH_PER_DOMAIN]
        truth = np.stack(
            [compute_true_displacement(dataset, directory / "cohort", r) for r in rows]
        )
        changed = weights * (np.abs(truth * template.ray_cosines) > WEAR_THRESHOLD_MM)
        maps = list_displacements(model, linear, dataset, rows, source)
        errors_mm = np.abs(np.stack(list(maps.values())) - truth) * template.ray_cosines
        changed_errors = (errors_mm * changed).sum(axis=(1, 2, 3))
        rms_errors_mm = np.sqrt((errors_mm**2 * weights).sum(axis=(1, 2, 3)) / len(rows))
        errors.append([rms_errors_mm, changed_errors / changed_errors[list(maps).index("nothing")]])
        rows = dataset.get_rows("val", domain)
        displacements[domain] = rows, list_displacements(model, linear, dataset, rows, source)

    def look_up_displacements(name: str, rows: IndexArray, source: str, _: str) -> FloatArray:
        all_rows, maps = displacements[source]
        return maps[name][np.searchsorted(all_rows, rows)]

    columns = dict(zip(("RMS error", "changed error"), np.mean(errors, axis=0), strict=True))
    for version in (1, 2):
        scorer = ValidationScorer(dataset, version=version)
        terms = [scorer.score_translation_mm(partial(look_up_displacements, n)) for n in maps]
        scores = columns[f"score {version}"] = list(map(sum_score_terms_mm, terms))
        for name in ("RMS error", "changed error"):
            print(f"Version {version}, {name}: {stats.spearmanr(scores, columns[name])[0]:.2f}")
    print(f"{'':18}", *(f"{name:>14}" for name in columns))
    for index, name in enumerate(maps):
        print(f"{name:18}", *(f"{values[index]:14.4f}" for values in columns.values()))


if __name__ == "__main__":
    main()

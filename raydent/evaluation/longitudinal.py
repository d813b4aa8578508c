"""Score a model against later scans of the same teeth, where a dataset has repeat visits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from raydent.data.dataset import Dataset, ToothRecord
from raydent.errors import RaydentError, ScanError
from raydent.evaluation.confidence_intervals import Scores, pool_scores
from raydent.evaluation.ground_truth import GroundTruth
from raydent.geometry import rigid_transform
from raydent.geometry.surface import Surface
from raydent.model.model import Model, TranslationDirection
from raydent.progress import print_message
from raydent.teeth.compare import compare_with_poses


def score_visits(model: Model, dataset: Dataset) -> tuple[Scores, Scores]:
    """Return the scores of `model` and of the identity, over test patients' pairs of visits."""
    model_scores, identity_scores = [], []
    for earlier_row, later_row, direction in _iterate_visit_pairs(model, dataset):
        try:
            earlier, later = (
                model.align_scan(dataset.load_test_scan(row), dataset.teeth[row].side)
                for row in (earlier_row, later_row)
            )
            comparison = compare_with_poses(
                earlier.scan, earlier.pose, later.scan, later.pose, model.template
            )
        except ScanError as error:
            print_message(
                f"Not scored: {dataset.teeth[earlier_row].file} and "
                f"{dataset.teeth[later_row].file} {error}"
            )
            continue
        later_surface = rigid_transform.transform_surface(
            comparison.motion, Surface(later.scan.vertices, later.pose.faces)
        )
        # Score only the overlap: the scans are cropped at different gum lines, which is not wear.
        later_radii = model.template.chart.compute_radial_map(
            rigid_transform.transform_surface(earlier.pose.transform, later_surface)
        )
        aligned_vertices = rigid_transform.transform_points(
            earlier.pose.transform, earlier.scan.vertices
        )
        overlap_mask = np.isfinite(
            model.template.chart.compute_radial_offsets_mm(later_radii, aligned_vertices)
        )
        ground_truth = GroundTruth.from_surface(
            Surface.from_arrays(earlier.scan.vertices[overlap_mask]), later_surface
        )
        model_scores.append(
            ground_truth.score_vertices(
                model.translate_aligned_scans([earlier], *direction)[0].vertices[overlap_mask]
            )
        )
        identity_scores.append(ground_truth.score_vertices(earlier.scan.vertices[overlap_mask]))
    return pool_scores(model_scores), pool_scores(identity_scores)


def _iterate_visit_pairs(
    model: Model, dataset: Dataset
) -> Iterator[tuple[int, int, TranslationDirection]]:
    visits = defaultdict(list)
    for row in dataset.get_rows("test").tolist():
        if (tooth := dataset.teeth[row]).age is not None:
            visits[tooth.patient, tooth.side, tooth.tooth].append((tooth.age, row))
    for tooth_visits in visits.values():
        for (_, earlier_row), (_, later_row) in combinations(sorted(tooth_visits), 2):
            if direction := _resolve_visit_direction(
                model, dataset.teeth[earlier_row], dataset.teeth[later_row]
            ):
                yield earlier_row, later_row, direction


def _resolve_visit_direction(
    model: Model, earlier: ToothRecord, later: ToothRecord
) -> TranslationDirection | None:
    """Return None if both visits have the same domain or age, or if `model` rejects either."""
    source, target = (
        str(tooth.age if model.age_range else tooth.domain) for tooth in (earlier, later)
    )
    try:
        return model.resolve_direction(target, source) if source != target else None
    except RaydentError:
        return None

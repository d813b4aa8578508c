"""Scores for a set of generated clouds against a set of real ones."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from raydent.errors import RaydentError
from raydent.metrics.branch_and_bound import TOLERANCE_SCHEDULE, DistanceBoundSearch, Nearest
from raydent.metrics.point_cloud_batch import (
    Array,
    Metric,
    PointCloudBatch,
    validate_clouds,
    validate_metric,
)
from raydent.metrics.ray_solver import distribute_solver
from raydent.metrics.solver import DistanceBounds, is_within_tolerance
from raydent.metrics.solver_selection import select_solver


@dataclass(frozen=True)
class Neighbours:
    """Each cloud's nearest in the other set and in its own: all that the scores depend on."""

    generated_to_reference: Nearest
    reference_to_generated: Nearest
    within_generated: Nearest
    within_reference: Nearest

    @property
    def mmd(self) -> float:
        """The mean distance from a reference cloud to its nearest generated one."""
        return float(self.reference_to_generated.distance.mean())

    @property
    def covered(self) -> Array:
        """For each reference cloud, whether it is the nearest to some generated one."""
        references = np.arange(len(self.within_reference.index))
        return np.isin(references, self.generated_to_reference.index)

    @property
    def cov(self) -> float:
        """Coverage: the fraction of reference clouds that are `covered`."""
        return float(self.covered.mean())

    @property
    def correct(self) -> Array:
        """Generated clouds, then references: 1 if its nearest is of its own set, 0.5 for a tie."""
        same_set = np.r_[self.within_generated.distance, self.within_reference.distance]
        other_set = np.r_[
            self.generated_to_reference.distance, self.reference_to_generated.distance
        ]
        return (1 + np.sign(other_set - same_set)) / 2

    @property
    def nna(self) -> float:
        """1-NNA: the leave-one-out accuracy of a nearest-neighbor classifier, from 0 to 1."""
        return float(self.correct.mean())


def generative(generated: Any, reference: Any) -> dict[str, float]:
    """MMD, COV and 1-NNA, each by Chamfer distance and by EMD. COV and 1-NNA run from 0 to 1."""
    scores: dict[str, float] = {}
    for metric in ("cd", "emd"):
        result = neighbours(generated, reference, metric)
        scores |= {f"{name}_{metric}": getattr(result, name) for name in ("mmd", "cov", "nna")}
    return scores


def nearest(queries: Any, candidates: Any, metric: Metric = "cd") -> Nearest:
    """For each query cloud, the nearest of the candidates."""
    a, b = validate_clouds(queries, "queries"), validate_clouds(candidates, "candidates")
    return DistanceBoundSearch(
        _create_solver(a, b, metric), (len(a), len(b)), "rows"
    ).get_row_minima()


def nearest_within(clouds: Any, metric: Metric = "cd") -> Nearest:
    """For each cloud, the nearest of the others: index -1 at infinity if there is no other."""
    batch = validate_clouds(clouds, "clouds")
    return _find_nearest_within(_create_solver(batch, batch, metric), len(batch))


def neighbours(
    generated: Any,
    reference: Any,
    metric: Metric = "cd",
    *,
    within_reference: Nearest | None = None,
) -> Neighbours:
    """The per-cloud results from which `generative` is computed, for one metric.

    To score several sets against one reference, pass `within_reference` from an earlier result
    with that reference and metric, or from `nearest_within`.
    """
    a, b = validate_clouds(generated, "generated"), validate_clouds(reference, "reference")
    if within_reference is not None and len(within_reference.index) != len(b):
        count = len(within_reference.index)
        raise RaydentError(f"within_reference is for {count} clouds, but reference has {len(b)}")
    cross_solver, a_solver, b_solver = (
        _create_solver(a, b, metric),
        _create_solver(a, a, metric),
        _create_solver(b, b, metric),
    )
    search = DistanceBoundSearch(cross_solver, (len(a), len(b)), "both")
    a_to_b, b_to_a = search.get_row_minima(), search.get_column_minima()
    a_to_a = _find_nearest_within(a_solver, len(a))
    b_to_b = within_reference or _find_nearest_within(b_solver, len(b))
    b_to_b = Nearest(b_to_b.index, b_to_b.distance.copy())
    if metric == "emd":
        _refine_near_ties(a_solver, a_to_a, cross_solver, a_to_b, swapped=False)
        _refine_near_ties(b_solver, b_to_b, cross_solver, b_to_a, swapped=True)
    return Neighbours(a_to_b, b_to_a, a_to_a, b_to_b)


def _create_solver(a: PointCloudBatch, b: PointCloudBatch, metric: Metric) -> DistanceBounds:
    return distribute_solver(select_solver(a, b, validate_metric(metric)), a, b, len(a) * len(b))


def _find_nearest_within(solver: DistanceBounds, count: int) -> Nearest:
    if count == 1:
        return Nearest(np.array([-1]), np.array([np.inf]))
    return DistanceBoundSearch(solver, (count, count), "within").get_row_minima()


def _refine_near_ties(
    within_solver: DistanceBounds,
    same_set: Nearest,
    cross_solver: DistanceBounds,
    other_set: Nearest,
    swapped: bool,
) -> None:
    """1-NNA compares two distances from separate searches. Solve near ties more precisely."""
    tied_indices = np.arange(len(same_set.index))
    for previous_tolerance, tolerance in pairwise(TOLERANCE_SCHEDULE):
        distances = np.stack([same_set.distance[tied_indices], other_set.distance[tied_indices]])
        tied_indices = tied_indices[
            is_within_tolerance(distances.min(axis=0), distances.max(axis=0), previous_tolerance)
        ]
        for solver, result, column_step in (
            (within_solver, same_set, 1),
            (cross_solver, other_set, -1 if swapped else 1),
        ):
            pairs = np.c_[tied_indices, result.index[tied_indices]][:, ::column_step]
            upper = solver.compute_bounds(pairs, np.full(len(tied_indices), np.inf), tolerance)[
                :, 1
            ]
            result.distance[tied_indices] = np.minimum(result.distance[tied_indices], upper)

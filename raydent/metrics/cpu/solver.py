"""Many pairs of clouds on the CPU."""

from typing import Any

import numpy as np

from raydent.metrics.cpu.chamfer import compute_pair_chamfer
from raydent.metrics.cpu.emd import COARSE_GROUP_SIZE, compute_emd_bounds
from raydent.metrics.cpu.point_blocks import compute_spatial_order, gather_points
from raydent.metrics.cpu.simd import LANE_COUNT
from raydent.metrics.cpu.threads import run_parallel_loop
from raydent.metrics.cpu.transport import solve_transport
from raydent.metrics.point_cloud_batch import Array, Metric, PointCloudBatch
from raydent.metrics.solver import Correspondences, is_within_tolerance

# Segments of correspondences: indices into a, indices into b, and weights.
_PlanSegments = list[tuple[Any, Any, Any]]


class _SpatialOrderCache:
    """Each cloud in spatial order, computed once for all pairs that contain it."""

    def __init__(self, clouds: PointCloudBatch, leaf_size: int) -> None:
        points = clouds.as_array()
        self.lengths = clouds.lengths
        self.orders: list[Any] = [None] * len(clouds)
        self.points: list[Any] = [None] * len(clouds)

        def sort_cloud(index: int) -> None:
            cloud = points[index, : clouds.lengths[index]]
            self.orders[index] = compute_spatial_order(cloud, leaf_size)
            self.points[index] = gather_points(cloud, self.orders[index])

        run_parallel_loop(sort_cloud, len(clouds), points.shape[1] // 4 + 1)


def _solve_chamfer(
    a: Array, b: Array, cutoff: float, tolerance: float
) -> tuple[float, float, _PlanSegments]:
    value, forward, backward = compute_pair_chamfer(a, b)
    return value, value, [(slice(None), forward, 1 / len(a)), (backward, slice(None), 1 / len(b))]


def _solve_emd(
    a: Array, b: Array, cutoff: float, tolerance: float
) -> tuple[float, float, _PlanSegments]:
    lower, upper, assignment = compute_emd_bounds(a, b, cutoff, tolerance)
    if is_within_tolerance(lower, upper, tolerance):
        return lower, upper, [(slice(None), assignment, 1 / len(a))]
    if lower >= cutoff:
        return lower, np.inf, []
    plan = solve_transport(a, b, tolerance)
    return plan.lower_bound, plan.cost, [(plan.a_indices, plan.b_indices, plan.masses)]


class CpuSolver:
    """The `DistanceSolver` that runs numba kernels on threads, one pair per call."""

    def __init__(self, a: PointCloudBatch, b: PointCloudBatch, metric: Metric) -> None:
        leaf_size = LANE_COUNT if metric == "cd" else COARSE_GROUP_SIZE
        self._a = _SpatialOrderCache(a, leaf_size)
        self._b = self._a if b is a else _SpatialOrderCache(b, leaf_size)
        self._solve_pair = _solve_chamfer if metric == "cd" else _solve_emd
        self._points_per_pair = a.points.shape[1] + b.points.shape[1]
        self._cost_per_pair = self._points_per_pair * (1 if metric == "cd" else 8)

    def compute_bounds(self, pairs: Array, cutoffs: Array, tolerance: float) -> Array:
        """See `DistanceBounds.compute_bounds`."""
        bounds = np.empty((len(pairs), 2))

        def process_pair(index: int) -> None:
            i, j = pairs[index].tolist()
            a, b = self._a.points[i], self._b.points[j]
            bounds[index, 0], bounds[index, 1], _ = self._solve_pair(
                a, b, cutoffs[index], tolerance
            )

        run_parallel_loop(process_pair, len(pairs), self._cost_per_pair)
        return bounds

    def find_correspondences(self, pairs: Array, tolerance: float) -> Correspondences:
        """See `DistanceSolver.find_correspondences`. Shorter rows are padded with zero weights."""
        shape = len(pairs), self._points_per_pair
        correspondences = Correspondences(
            np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape)
        )
        counts = np.zeros(len(pairs), np.int64)

        def process_pair(index: int) -> None:
            i, j = pairs[index].tolist()
            *_, plan = self._solve_pair(self._a.points[i], self._b.points[j], np.inf, tolerance)
            for a_indices, b_indices, weights in plan:
                a_originals, b_originals = (
                    self._a.orders[i][a_indices],
                    self._b.orders[j][b_indices],
                )
                segment = index, slice(counts[index], counts[index] + len(a_originals))
                (
                    correspondences.a_indices[segment],
                    correspondences.b_indices[segment],
                    correspondences.weights[segment],
                ) = (
                    a_originals,
                    b_originals,
                    weights,
                )
                counts[index] += len(a_originals)

        run_parallel_loop(process_pair, len(pairs), self._cost_per_pair)
        return Correspondences(*(field[:, : counts.max()] for field in correspondences))

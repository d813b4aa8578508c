"""Distribute pairs over a Ray cluster, if the caller is connected to one. Never starts Ray."""

import sys
from typing import Any

import numpy as np

from raydent.metrics.cpu.solver import CpuSolver
from raydent.metrics.cpu.threads import get_thread_count
from raydent.metrics.point_cloud_batch import Array, PointCloudBatch
from raydent.metrics.solver import DistanceBounds

POINTS_PER_TASK = 1_000_000  # a few hundred pairs of teeth: well above the cost of a task


def distribute_solver(
    solver: DistanceBounds, a: PointCloudBatch, b: PointCloudBatch, pair_count: int
) -> DistanceBounds:
    """Wrap `solver` in Ray tasks if the job is large and idle cores outnumber local threads."""
    ray, points_per_pair = sys.modules.get("ray"), a.points.shape[1] + b.points.shape[1]
    is_large = isinstance(solver, CpuSolver) and pair_count * points_per_pair >= 2 * POINTS_PER_TASK
    if not is_large or ray is None or not ray.is_initialized():
        return solver
    # Only idle cores count: waiting for cores that the caller holds would deadlock.
    core_count = int(ray.available_resources().get("CPU", 0))
    return (
        _RaySolver(ray, core_count, solver, points_per_pair)
        if core_count > get_thread_count()
        else solver
    )


def _compute_bounds(
    solver: DistanceBounds, pairs: Array, cutoffs: Array, tolerance: float
) -> Array:
    return solver.compute_bounds(pairs, cutoffs, tolerance)


class _RaySolver:
    def __init__(
        self, ray: Any, core_count: int, solver: DistanceBounds, points_per_pair: int
    ) -> None:
        self._ray, self._core_count = ray, core_count
        self._solver, self._points_per_pair = solver, points_per_pair
        self._solver_ref = ray.put(solver)
        # "DEFAULT" keeps the tasks out of the caller's placement group, which may be full.
        self._task = ray.remote(num_cpus=1, scheduling_strategy="DEFAULT")(_compute_bounds)

    def compute_bounds(self, pairs: Array, cutoffs: Array, tolerance: float) -> Array:
        max_task_count = len(pairs) * self._points_per_pair // POINTS_PER_TASK
        task_count = min(max_task_count, len(pairs), 4 * self._core_count)
        if task_count < 2:
            return self._solver.compute_bounds(pairs, cutoffs, tolerance)
        shards = [slice(start, None, task_count) for start in range(task_count)]
        result_refs = [
            self._task.remote(self._solver_ref, pairs[s], cutoffs[s], tolerance) for s in shards
        ]
        bounds = np.empty((len(pairs), 2))
        for shard, result in zip(shards, self._ray.get(result_refs), strict=True):
            bounds[shard] = result
        return bounds

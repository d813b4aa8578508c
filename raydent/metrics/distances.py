"""Distances between clouds, pair by pair."""

from numbers import Real
from typing import Any

import numpy as np

from raydent.errors import RaydentError
from raydent.metrics.point_cloud_batch import Array, Metric, is_tensor, validate_clouds
from raydent.metrics.ray_solver import distribute_solver
from raydent.metrics.solver import DEFAULT_TOLERANCE
from raydent.metrics.solver_selection import select_solver


def chamfer(a: Any, b: Any) -> Any:
    """The mean squared distance to the nearest point, from a to b plus from b to a.

    Each side is (N, 3), (B, N, 3), a list of clouds or pytorch3d's `Pointclouds`; a single cloud is
    compared with every cloud of the other side. Arrays give a float or a (B,) array. Tensors give
    a differentiable tensor. Raises RaydentError for empty, non-finite or misshapen input.
    """
    return _compute_distances(a, b, "cd", DEFAULT_TOLERANCE)


def emd(a: Any, b: Any, *, tolerance: float = DEFAULT_TOLERANCE) -> Any:
    """The earth mover's distance: the mean distance that mass moves, from a to b.

    The result is the cost of a feasible transport plan, certified to be at most `1 + tolerance`
    times the optimum. Gradients hold that plan fixed. Inputs and outputs are as for `chamfer`.
    """
    if not isinstance(tolerance, Real) or not 0 <= tolerance < np.inf:
        raise RaydentError(
            f"tolerance must be a finite number >= 0, such as 0.01, not {tolerance!r}"
        )
    return _compute_distances(a, b, "emd", float(tolerance))


def _compute_distances(first: Any, second: Any, metric: Metric, tolerance: float) -> Any:
    a, b = validate_clouds(first, "a"), validate_clouds(second, "b")
    pairs = _broadcast_pairs(len(a), len(b))
    solver = select_solver(a, b, metric)
    is_unbatched = a.is_unbatched and b.is_unbatched
    if is_tensor(a.points) or is_tensor(b.points):
        from raydent.metrics.gradients import compute_correspondence_cost

        costs = compute_correspondence_cost(
            a.points, b.points, pairs, solver.find_correspondences(pairs, tolerance), metric
        )
        return costs[0] if is_unbatched else costs
    cutoffs = np.full(len(pairs), np.inf)
    bounds = distribute_solver(solver, a, b, len(pairs)).compute_bounds(pairs, cutoffs, tolerance)
    values = bounds[:, 1]
    return float(values[0]) if is_unbatched else values


def _broadcast_pairs(a_count: int, b_count: int) -> Array:
    if a_count != b_count and 1 not in (a_count, b_count):
        raise RaydentError(f"a has {a_count} clouds and b has {b_count}: counts must be equal or 1")
    return np.arange(max(a_count, b_count))[:, None] % (a_count, b_count)

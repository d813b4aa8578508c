"""Transport between clouds of any two sizes, from coarse to fine.

Masses are integers, offset so that no edge of a plan has zero flow (Orden's perturbation). That
makes every plan a spanning tree and every pivot an improvement, which rules out cycling.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from raydent.errors import RaydentError
from raydent.metrics.cpu import network_simplex
from raydent.metrics.cpu.emd import compute_dual_bound
from raydent.metrics.cpu.point_blocks import (
    SENTINEL_DISTANCE,
    allocate_aligned_vectors,
    build_point_blocks,
    compute_shared_frame,
    count_blocks,
)
from raydent.metrics.cpu.simd import compile_kernel
from raydent.metrics.point_cloud_batch import Array
from raydent.metrics.solver import is_within_tolerance

MAX_POINT_PAIRS = 10**11  # len(a) * len(b).
MAX_SWEEPS = 10_000  # 2,048 points need a few dozen.
_GROUP_SIZE = 2  # Neighboring points that a coarser problem merges into one.
_COARSE_SWEEPS = 40


class TransportPlan(NamedTuple):
    """A sparse plan: `masses[k]` moves from `a[a_indices[k]]` to `b[b_indices[k]]`."""

    lower_bound: float
    cost: float
    a_indices: Array
    b_indices: Array
    masses: Array


def solve_transport(a: Array, b: Array, tolerance: float) -> TransportPlan:
    """A plan within the relative `tolerance` of optimal. Both clouds are in spatial order.

    Raises RaydentError above MAX_POINT_PAIRS, or without convergence in MAX_SWEEPS.
    """
    n, m = len(a), len(b)
    if n * m > MAX_POINT_PAIRS:
        raise RaydentError(
            f"EMD for clouds of {n:,} and {m:,} points would take hours: sample them to one size, "
            "and allow a tolerance"
        )
    origin, scale = compute_shared_frame(a, b)
    mass_scale = 2 * n + 1
    supply, demand = np.full(n, m * mass_scale + 1), np.full(m, n * mass_scale)
    demand[-1] += n
    blocks = build_point_blocks(a, origin, scale), build_point_blocks(b, origin, scale)
    prices = allocate_aligned_vectors(count_blocks(m), SENTINEL_DISTANCE)
    sweeps = _iterate_sweeps((a - origin) / scale, (b - origin) / scale, supply, demand)
    for tree, improved in islice(sweeps, MAX_SWEEPS):
        a_indices, b_indices, flows = network_simplex.get_tree_edges(tree, n)
        masses = (flows + n) // mass_scale / (n * m)
        cost = float(masses @ np.linalg.norm(a[a_indices] - b[b_indices], axis=1))
        prices[:m] = -tree.potential[n:]
        lower = compute_dual_bound(*blocks, prices)[0] * scale if improved else cost
        if is_within_tolerance(lower, cost, tolerance):
            return TransportPlan(lower, cost, a_indices, b_indices, masses)
    raise RaydentError(f"EMD did not converge for clouds of {n:,} and {m:,} points")


def _iterate_sweeps(
    a: Array, b: Array, supply: Array, demand: Array
) -> Iterator[tuple[network_simplex.SpanningTree, bool]]:
    """The plan after each sweep of the simplex method, and whether that improved it."""
    if len(a) == len(b) == 1:
        initial_edges = np.zeros(1, np.int64), np.zeros(1, np.int64), supply
    else:
        (coarse_a, coarse_supply), (coarse_b, coarse_demand) = (
            _coarsen_cloud(a, supply),
            _coarsen_cloud(b, demand),
        )
        *_, (coarse_tree, _) = islice(
            _iterate_sweeps(coarse_a, coarse_b, coarse_supply, coarse_demand), _COARSE_SWEEPS
        )
        initial_edges = _refine_plan(
            *network_simplex.get_tree_edges(coarse_tree, len(coarse_a)), supply, demand
        )
    points = np.concatenate([a, b])
    tree, improved = network_simplex.build_spanning_tree(points, len(a), *initial_edges), True
    while improved:
        improved = network_simplex.run_pivot_sweep(tree, points, len(a))
        yield tree, improved


def _coarsen_cloud(points: Array, masses: Array) -> tuple[Array, Array]:
    group_starts = np.arange(0, len(points), _GROUP_SIZE)
    counts = np.diff(group_starts, append=len(points))[:, None]
    return np.add.reduceat(points, group_starts) / counts, np.add.reduceat(masses, group_starts)


@compile_kernel
def _refine_plan(
    a_indices: Array, b_indices: Array, flows: Array, supply: Array, demand: Array
) -> tuple[Array, Array, Array]:
    """Distribute a plan between groups over their points, by the northwest corner rule."""
    supply, demand = supply.copy(), demand.copy()
    fine_edges = np.empty((3, len(supply) + len(demand) - 1), np.int64)
    count = 0
    for edge in range(len(flows)):
        i, j, remaining_flow = (
            _GROUP_SIZE * a_indices[edge],
            _GROUP_SIZE * b_indices[edge],
            flows[edge],
        )
        while remaining_flow:
            while supply[i] == 0:
                i += 1
            while demand[j] == 0:
                j += 1
            flow = min(remaining_flow, supply[i], demand[j])
            fine_edges[0, count], fine_edges[1, count], fine_edges[2, count] = i, j, flow
            supply[i] -= flow
            demand[j] -= flow
            remaining_flow, count = remaining_flow - flow, count + 1
    return fine_edges[0], fine_edges[1], fine_edges[2]

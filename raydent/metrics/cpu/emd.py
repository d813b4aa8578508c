"""Bounds on the earth mover's distance of one pair, from an auction with epsilon scaling.

Any prices give a lower bound (Kantorovich duality) and any matching an upper one, so the two
certify the result whether or not the auction converged.
"""

import numpy as np

from raydent.metrics import auction_constants
from raydent.metrics.cpu.auction import run_auction
from raydent.metrics.cpu.nearest_neighbor import compute_c_transform, find_nearest_indices
from raydent.metrics.cpu.point_blocks import (
    SENTINEL_DISTANCE,
    PointBlocks,
    allocate_aligned_vectors,
    build_point_blocks,
    compute_row_distance,
    compute_shared_frame,
    compute_squared_row_distance,
    count_blocks,
)
from raydent.metrics.cpu.simd import compile_kernel
from raydent.metrics.point_cloud_batch import Array

COARSE_GROUP_SIZE = 8  # neighboring points that the coarse problem merges into one


@compile_kernel
def _negate_in_place(values: Array, count: int) -> float:
    """Turn one side's values into the other's prices. Returns their mean, rounded down."""
    total, magnitude = 0.0, 0.0
    for k in range(count):
        total += values[k]
        magnitude += abs(values[k])
        values[k] = -values[k]
    values[count:] = SENTINEL_DISTANCE
    return (total - 2 * auction_constants.FLOAT32_RELATIVE_ERROR * magnitude) / count


@compile_kernel
def compute_dual_bound(a: PointBlocks, b: PointBlocks, prices: Array) -> tuple[float, Array]:
    """A lower bound, and prices for b reduced as far as dual feasibility allows."""
    values = compute_c_transform(a, b, prices)
    bound = _negate_in_place(values, a.point_count)
    reduced_prices = compute_c_transform(b, a, values)
    bound += _negate_in_place(reduced_prices, b.point_count)
    return bound - auction_constants.FLOAT32_RELATIVE_ERROR, reduced_prices


@compile_kernel
def _compute_group_means(points: Array, group_size: int, origin: Array) -> Array:
    """Relative to `origin`. Points that do not fill a last group are left out."""
    means = np.zeros((len(points) // group_size, 3))
    for row in range(len(means)):
        x = y = z = 0.0
        for k in range(row * group_size, (row + 1) * group_size):
            x += points[k, 0] - origin[0]
            y += points[k, 1] - origin[1]
            z += points[k, 2] - origin[2]
        means[row, 0], means[row, 1], means[row, 2] = x / group_size, y / group_size, z / group_size
    return means


@compile_kernel
def _compute_coarse_prices(
    a: Array, b: Array, origin: Array, scale: float, fine_blocks: PointBlocks, epsilon: float
) -> Array:
    """Prices for `fine_blocks`, which is b, from a far cheaper auction between groups of points."""
    bidders = build_point_blocks(
        _compute_group_means(a, COARSE_GROUP_SIZE, origin), np.zeros(3), scale
    )
    items = build_point_blocks(
        _compute_group_means(b, COARSE_GROUP_SIZE, origin), np.zeros(3), scale
    )
    prices, assignment = (
        allocate_aligned_vectors(count_blocks(items.point_count), 0.0),
        find_nearest_indices(bidders, items),
    )
    _negate_in_place(prices, items.point_count)
    for _ in range(3):
        remaining_bids = auction_constants.MAX_BIDS_PER_POINT * items.point_count
        run_auction(
            bidders, items, prices, assignment, epsilon, items.point_count // 100, remaining_bids
        )
        epsilon /= auction_constants.EPSILON_SCALING_FACTOR
    values = compute_c_transform(bidders, items, prices)
    _negate_in_place(values, bidders.point_count)
    prices = compute_c_transform(fine_blocks, bidders, values)
    _negate_in_place(prices, fine_blocks.point_count)
    return prices


@compile_kernel
def _compute_matching_cost(a: Array, b: Array, assignment: Array) -> float:
    """The mean matched distance, or infinity unless `assignment` is a permutation."""
    is_assigned, total = np.zeros(len(b), np.bool_), 0.0
    for i in range(len(a)):
        if is_assigned[assignment[i]]:
            return np.inf
        is_assigned[assignment[i]] = True
        total += compute_row_distance(a, i, b, assignment[i])
    return total / len(a)


@compile_kernel
def _compute_mean_nearest_distance(a: Array, b: Array) -> float:
    """A lower bound in float64, for clouds that float32 cannot distinguish."""
    total = 0.0
    for i in range(len(a)):
        min_squared = np.inf
        for j in range(len(b)):
            min_squared = min(min_squared, compute_squared_row_distance(a, i, b, j))
        total += np.sqrt(min_squared)
    return total / len(a)


@compile_kernel
def compute_emd_bounds(
    a: Array, b: Array, cutoff: float, tolerance: float
) -> tuple[float, float, Array]:
    """A lower bound, an upper bound, and the matching that has the upper bound's cost.

    Stops once the bounds are within `tolerance`, or the lower reaches `cutoff`. It may achieve
    neither, and never matches clouds of different sizes: the caller must check.
    """
    origin, scale = compute_shared_frame(a, b)
    bidders, items = build_point_blocks(a, origin, scale), build_point_blocks(b, origin, scale)
    bound, prices = compute_dual_bound(
        bidders, items, allocate_aligned_vectors(count_blocks(len(b)), 0.0)
    )
    centroid_distance = compute_row_distance(
        _compute_group_means(a, len(a), origin), 0, _compute_group_means(b, len(b), origin), 0
    )
    lower = max(bound * scale, centroid_distance - 1e-12 * scale, 0.0)
    if lower >= cutoff or len(a) != len(b):
        return lower, np.inf, np.empty(0, np.int64)

    assignment = find_nearest_indices(bidders, items)
    upper = _compute_matching_cost(a, b, assignment)
    # If the nearest neighbors form a permutation, that assignment is optimal.
    is_running = upper == np.inf
    epsilon, remaining_bids = (
        max(lower / scale, auction_constants.INITIAL_EPSILON),
        auction_constants.MAX_BIDS_PER_POINT * len(a),
    )
    if is_running and len(a) >= 16 * COARSE_GROUP_SIZE:
        prices = _compute_coarse_prices(a, b, origin, scale, items, 1.5 * epsilon)
        bound, prices = compute_dual_bound(bidders, items, prices)
        lower, epsilon = max(lower, bound * scale), epsilon / 2
        if lower >= cutoff:
            return lower, upper, assignment

    # The last few bidders take most of a round's bids, and a lower bound does not need them.
    max_unassigned = len(a) // 32 if cutoff < np.inf else 0
    while is_running:
        remaining_bids = run_auction(
            bidders, items, prices, assignment, epsilon, max_unassigned, remaining_bids
        )
        bound, prices = compute_dual_bound(bidders, items, prices)
        lower, upper = max(lower, bound * scale), _compute_matching_cost(a, b, assignment)
        if lower >= cutoff or upper <= lower * (1 + tolerance):
            return lower, upper, assignment
        is_running = remaining_bids > 0 and epsilon > auction_constants.MIN_EPSILON
        sufficient_epsilon = min(
            auction_constants.EPSILON_PER_DUALITY_GAP * tolerance * lower / scale, 0.6 * epsilon
        )
        epsilon, max_unassigned = (
            max(
                epsilon / auction_constants.EPSILON_SCALING_FACTOR,
                sufficient_epsilon,
                auction_constants.MIN_EPSILON,
            ),
            0,
        )
    if lower * (1 + tolerance) < upper < np.inf:
        lower = max(lower, _compute_mean_nearest_distance(a, b))
    return lower, upper, assignment

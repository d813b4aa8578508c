"""The Triton kernels.

A set of clouds is (B, width, 4) float32: each cloud scaled into [-1, 1] about its own center, with
its squared norms last. A pair is four integers (where each cloud starts, and its size) and five
floats (a shift for a, and a scale for each) that put both in one frame, again within [-1, 1].
"""

import triton
import triton.language as tl

from raydent.metrics import auction_constants

SENTINEL_DISTANCE = tl.constexpr(1e30)
# Clouds are padded to a multiple of this, with copies of their last point.
UNROLL_FACTOR = tl.constexpr(8)

_INITIAL_EPSILON = tl.constexpr(auction_constants.INITIAL_EPSILON)
_EPSILON_SCALING_FACTOR = tl.constexpr(auction_constants.EPSILON_SCALING_FACTOR)
_MIN_EPSILON = tl.constexpr(auction_constants.MIN_EPSILON)
_EPSILON_PER_DUALITY_GAP = tl.constexpr(auction_constants.EPSILON_PER_DUALITY_GAP)
_FLOAT32_RELATIVE_ERROR = tl.constexpr(auction_constants.FLOAT32_RELATIVE_ERROR)


@triton.jit
def _load_pair(
    a: tl.tensor, b: tl.tensor, pairs: tl.tensor, frames: tl.tensor, rows: tl.tensor
) -> tuple:
    """Points `rows` of this program's a, b's points and their scale, and both sizes."""
    pair = tl.program_id(0).to(tl.int64)
    a += tl.load(pairs + 4 * pair)
    b += tl.load(pairs + 4 * pair + 1)
    a_size = tl.load(pairs + 4 * pair + 2).to(tl.int32)
    b_size = tl.load(pairs + 4 * pair + 3).to(tl.int32)
    frame = frames + 5 * pair
    a += 4 * tl.minimum(rows, a_size - 1)
    x = tl.load(a) * tl.load(frame + 3) + tl.load(frame)
    y = tl.load(a + 1) * tl.load(frame + 3) + tl.load(frame + 1)
    z = tl.load(a + 2) * tl.load(frame + 3) + tl.load(frame + 2)
    return pair, x, y, z, b, tl.load(frame + 4), a_size, b_size


@triton.jit
def _compute_squared_distance(
    x: tl.tensor, y: tl.tensor, z: tl.tensor, point: tl.tensor, scale: tl.tensor
) -> tl.tensor:
    x -= tl.load(point) * scale
    y -= tl.load(point + 1) * scale
    z -= tl.load(point + 2) * scale
    return x * x + y * y + z * z


@triton.jit
def find_nearest_indices(
    a: tl.tensor,
    b: tl.tensor,
    pairs: tl.tensor,
    frames: tl.tensor,
    nearest_indices: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """For each point of a, the index of the nearest point of b."""
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    pair, x, y, z, b, scale, _, b_size = _load_pair(a, b, pairs, frames, rows)
    best, nearest = tl.full([BLOCK], SENTINEL_DISTANCE, tl.float32), tl.zeros([BLOCK], tl.int32)
    for start in range(0, b_size, UNROLL_FACTOR):
        for offset in tl.static_range(UNROLL_FACTOR):
            squared = _compute_squared_distance(x, y, z, b + 4 * (start + offset), scale)
            nearest = tl.where(squared < best, start + offset, nearest)
            best = tl.minimum(squared, best)
    tl.store(
        nearest_indices + pair * tl.num_programs(1) * BLOCK + rows, tl.minimum(nearest, b_size - 1)
    )


@triton.jit
def compute_chamfer_lower_bound(
    a: tl.tensor,
    b: tl.tensor,
    pairs: tl.tensor,
    frames: tl.tensor,
    sums: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A lower bound on this block's contribution to the mean squared distance from a to b.

    Expanding the square leaves three multiply-adds and a minimum for each pair of points, at the
    cost of cancellation, which is subtracted.
    """
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    pair, x, y, z, b, scale, a_size, b_size = _load_pair(a, b, pairs, frames, rows)
    norms = x * x + y * y + z * z
    x, y, z = x * (-2 * scale), y * (-2 * scale), z * (-2 * scale)
    best = tl.full([BLOCK], SENTINEL_DISTANCE, tl.float32)
    for start in range(0, b_size, UNROLL_FACTOR):
        for offset in tl.static_range(UNROLL_FACTOR):
            point = b + 4 * (start + offset)
            partial = tl.load(point + 3) * (scale * scale) + x * tl.load(point)
            best = tl.minimum(partial + y * tl.load(point + 1) + z * tl.load(point + 2), best)
    lower_bounds = tl.maximum(best + norms - 4 * _FLOAT32_RELATIVE_ERROR * (norms + 3), 0.0)
    total = tl.sum(tl.where(rows < a_size, lower_bounds, 0.0).to(tl.float64)) / a_size
    tl.store(sums + pair * tl.num_programs(1) + tl.program_id(1), total)


@triton.jit
def _compute_dual_bound(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    b: tl.tensor,
    scale: tl.tensor,
    size: tl.tensor,
    is_valid: tl.tensor,
    prices: tl.tensor,
) -> tuple:
    """A lower bound and reduced prices: both c-transforms in one pass over the bidders."""
    reduced_prices = tl.full(prices.shape, -SENTINEL_DISTANCE, tl.float32)
    total = tl.zeros([], tl.float64)
    for bidder in range(size):
        distances = tl.sqrt(_compute_squared_distance(x, y, z, b + 4 * bidder, scale))
        value = tl.min(distances + prices)
        reduced_prices = tl.maximum(reduced_prices, value - distances)
        total += (value - 2 * _FLOAT32_RELATIVE_ERROR * tl.abs(value)).to(tl.float64)
    total -= tl.sum(
        tl.where(
            is_valid, reduced_prices + 2 * _FLOAT32_RELATIVE_ERROR * tl.abs(reduced_prices), 0.0
        ).to(tl.float64)
    )
    return (total / size - _FLOAT32_RELATIVE_ERROR).to(tl.float32), tl.where(
        is_valid, reduced_prices, SENTINEL_DISTANCE
    )


@triton.jit
def run_auction(
    a: tl.tensor,
    b: tl.tensor,
    pairs: tl.tensor,
    frames: tl.tensor,
    cutoffs: tl.tensor,
    bounds: tl.tensor,
    assignment: tl.tensor,
    tolerance: tl.tensor,
    bids_per_point: tl.tensor,
    BLOCK: tl.constexpr,
    MATCHING: tl.constexpr,
) -> None:
    """EMD bounds for clouds of one size, at most `BLOCK`; with `MATCHING`, also the assignment.

    All of a stays in registers, with its prices and owners, and b's points bid one at a time.
    The evicted bidder bids next, so there is no queue and there are no atomics.
    """
    rows = tl.arange(0, BLOCK)
    pair, x, y, z, b, scale, size, _ = _load_pair(a, b, pairs, frames, rows)
    is_valid, cutoff = rows < size, tl.load(cutoffs + pair)
    lower, prices = _compute_dual_bound(
        x, y, z, b, scale, size, is_valid, tl.where(is_valid, 0.0, SENTINEL_DISTANCE)
    )
    lower, upper = tl.maximum(lower, 0.0), tl.full([], SENTINEL_DISTANCE, tl.float32)
    epsilon, remaining_bids = tl.maximum(lower, _INITIAL_EPSILON), size * bids_per_point
    owners = tl.full([BLOCK], -1, tl.int32)
    is_running = lower < cutoff
    while is_running:
        owners, assigned_distances = tl.full([BLOCK], -1, tl.int32), tl.zeros([BLOCK], tl.float32)
        for first in range(size):
            bidder = first + tl.zeros([], tl.int32)
            while (bidder >= 0) & (remaining_bids > 0):
                distances = tl.sqrt(_compute_squared_distance(x, y, z, b + 4 * bidder, scale))
                values = distances + prices
                best_value, item = tl.min(values, 0, return_indices=True)
                is_won = rows == item
                runner_up = tl.minimum(
                    tl.min(tl.where(is_won, SENTINEL_DISTANCE, values)), best_value + 1
                )
                evicted = tl.max(tl.where(is_won, owners, -1))
                prices += tl.where(is_won, runner_up - best_value + epsilon, 0.0)
                owners, assigned_distances = (
                    tl.where(is_won, bidder, owners),
                    tl.where(is_won, distances, assigned_distances),
                )
                bidder = evicted
                remaining_bids -= 1
        bound, prices = _compute_dual_bound(x, y, z, b, scale, size, is_valid, prices)
        lower = tl.maximum(lower, bound)
        cost = (tl.sum(assigned_distances.to(tl.float64)) / size).to(tl.float32)
        upper = tl.where(
            remaining_bids > 0, cost + _FLOAT32_RELATIVE_ERROR * (1 + cost), SENTINEL_DISTANCE
        )
        is_uncertified = (lower < cutoff) & (upper > lower * (1 + tolerance))
        is_running = is_uncertified & (remaining_bids > 0) & (epsilon > _MIN_EPSILON)
        sufficient_epsilon = tl.minimum(_EPSILON_PER_DUALITY_GAP * tolerance * lower, 0.6 * epsilon)
        epsilon = tl.maximum(
            tl.maximum(epsilon / _EPSILON_SCALING_FACTOR, sufficient_epsilon), _MIN_EPSILON
        )
    tl.store(bounds + 2 * pair, lower)
    tl.store(bounds + 2 * pair + 1, upper)
    if MATCHING:
        tl.store(assignment + pair * BLOCK + rows, tl.maximum(owners, 0))

"""The Chamfer distance of one pair."""

from raydent.metrics.cpu.nearest_neighbor import find_nearest_indices
from raydent.metrics.cpu.point_blocks import (
    build_point_blocks,
    compute_shared_frame,
    compute_squared_row_distance,
)
from raydent.metrics.cpu.simd import compile_kernel
from raydent.metrics.point_cloud_batch import Array


@compile_kernel
def _compute_mean_squared_distance(a: Array, b: Array, nearest_indices: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += compute_squared_row_distance(a, i, b, nearest_indices[i])
    return total / len(a)


@compile_kernel
def compute_pair_chamfer(a: Array, b: Array) -> tuple[float, Array, Array]:
    """The distance, each a's nearest b, and each b's nearest a."""
    origin, scale = compute_shared_frame(a, b)
    a_blocks, b_blocks = build_point_blocks(a, origin, scale), build_point_blocks(b, origin, scale)
    forward, backward = (
        find_nearest_indices(a_blocks, b_blocks),
        find_nearest_indices(b_blocks, a_blocks),
    )
    return (
        _compute_mean_squared_distance(a, b, forward)
        + _compute_mean_squared_distance(b, a, backward),
        forward,
        backward,
    )

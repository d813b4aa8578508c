"""Triton kernels for `geometry.neighbors`. Each program holds one whole cloud in registers."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from raydent.metrics.gpu import launch


@triton.jit
def _compute_squared_distances(cloud: tl.tensor, rows: tl.tensor, point: tl.tensor) -> tl.tensor:
    x = tl.load(cloud + 3 * rows) - tl.load(point)
    y = tl.load(cloud + 3 * rows + 1) - tl.load(point + 1)
    z = tl.load(cloud + 3 * rows + 2) - tl.load(point + 2)
    return x * x + y * y + z * z


@triton.jit
def farthest_points_kernel(
    points: tl.tensor,
    indices: tl.tensor,
    point_count: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    cloud_index = tl.program_id(0).to(tl.int64)
    cloud = points + 3 * point_count * cloud_index
    rows = tl.minimum(tl.arange(0, BLOCK), point_count - 1)
    distances, last_index = tl.full([BLOCK], float("inf"), tl.float32), tl.zeros([], tl.int32)
    for step in range(count):
        tl.store(indices + cloud_index * count + step, last_index)
        distances = tl.minimum(
            distances, _compute_squared_distances(cloud, rows, cloud + 3 * last_index)
        )
        last_index = tl.minimum(tl.argmax(distances, 0).to(tl.int32), point_count - 1)


@triton.jit
def ball_query_kernel(
    points: tl.tensor,
    centers: tl.tensor,
    indices: tl.tensor,
    point_count: tl.tensor,
    center_count: tl.tensor,
    count: tl.tensor,
    squared_radius: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    center_index = tl.program_id(0).to(tl.int64)
    cloud = points + 3 * point_count * (center_index // center_count)
    rows = tl.arange(0, BLOCK)
    squared = _compute_squared_distances(
        cloud, tl.minimum(rows, point_count - 1), centers + 3 * center_index
    )
    is_inside = (squared < squared_radius) & (rows < point_count)
    slots = tl.cumsum(is_inside.to(tl.int32), 0) - 1
    tl.store(indices + center_index * count + slots, rows, mask=is_inside & (slots < count))


def get_launch_options(point_count: int) -> dict[str, int | bool]:
    """Return Triton options. Fused multiply-add is off, so distances round as on the CPU."""
    block = max(triton.next_power_of_2(point_count), 32)
    return {"BLOCK": block, "num_warps": max(1, block // 256), "enable_fp_fusion": False}


def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Compute `neighbors.select_farthest_points` on the GPU, for `count` <= N <= 4,096."""
    batch_size, point_count, _ = points.shape
    indices = points.new_zeros((batch_size, count), dtype=torch.int64)
    arguments = points.detach().float().contiguous(), indices, point_count, count
    launch.launch_kernel(
        farthest_points_kernel, (batch_size,), *arguments, **get_launch_options(point_count)
    )
    return indices


def query_balls(centers: Tensor, points: Tensor, radius: float, count: int) -> Tensor:
    """Compute `neighbors.query_ball_points` on the GPU, for N <= 4,096."""
    batch_size, center_count, point_count = len(points), centers.shape[1], points.shape[1]
    indices = points.new_full((batch_size, center_count, count), -1, dtype=torch.int64)
    clouds = (cloud.detach().float().contiguous() for cloud in (points, centers))
    arguments = *clouds, indices, point_count, center_count, count, float(np.float32(radius) ** 2)
    launch.launch_kernel(
        ball_query_kernel,
        (batch_size * center_count,),
        *arguments,
        **get_launch_options(point_count),
    )
    return indices

"""Farthest point sampling and ball query for PointNet++, with the same results as pytorch3d."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray, IndexArray

_BLOCK_SIZE = 256  # Points tested between checks for a full ball.
_MAX_PAIRS_PER_CHUNK = 2**24  # Bounds the memory of a ball query on a GPU.


def select_farthest_points(points: Tensor, count: int) -> Tensor:
    """Return (B, `count`) indices into the (B, N, 3) `points` by farthest point sampling.

    Sampling starts at index 0, and rows are padded with -1 if N < `count`. Raises `RaydentError`
    for an invalid shape or `count` < 1.
    """
    _validate_arguments(count, points)
    sample_count = min(count, points.shape[1])
    if points.device.type == "cpu":
        indices = torch.from_numpy(
            _select_farthest_points_numba(_transpose_to_numpy(points), sample_count)
        )
    else:
        indices = _select_farthest_points_torch(points.detach().float(), sample_count)
    return torch.nn.functional.pad(indices, (0, count - sample_count), value=-1)


def query_ball_points(centers: Tensor, points: Tensor, radius: float, count: int) -> Tensor:
    """Return (B, C, `count`) indices of the `points` closer than `radius` to each of `centers`.

    The lowest indices are kept, not the nearest points, and rows are padded with -1. Raises
    `RaydentError` for an invalid shape or `count` < 1.
    """
    _validate_arguments(count, centers, points)
    squared_radius = float(np.float32(radius) ** 2)  # Rounded as in pytorch3d.
    if points.device.type == "cpu":
        return torch.from_numpy(
            _query_ball_points_numba(
                _transpose_to_numpy(centers), _transpose_to_numpy(points), squared_radius, count
            )
        )
    return _query_ball_points_torch(
        centers.detach().float(), points.detach().float(), squared_radius, count
    )


def _validate_arguments(count: int, *batches: Tensor) -> None:
    if count < 1:
        raise RaydentError(f"count must be at least 1, not {count}")
    for batch in batches:
        if batch.ndim != 3 or batch.shape[2] != 3 or 0 in batch.shape:
            raise RaydentError(f"points must have shape (B, N, 3), not {tuple(batch.shape)}")
        if len(batch) != len(batches[0]):
            raise RaydentError(f"batch sizes differ: {len(batches[0])} and {len(batch)}")


def _transpose_to_numpy(points: Tensor) -> FloatArray:
    """Return a (B, 3, N) float32 array, the layout in which the numba kernels vectorize."""
    return points.detach().float().transpose(1, 2).contiguous().numpy()


@njit(inline="always")
def _compute_squared_norm(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@njit(cache=True, nogil=True)
def _select_farthest_points_numba(points: FloatArray, count: int) -> IndexArray:
    indices = np.zeros((len(points), count), np.int64)
    point_count = points.shape[2]
    min_distances, distances = np.empty(point_count, np.int32), np.empty(point_count, np.float32)
    # Non-negative floats sort like their bit patterns, and only integer reductions vectorize.
    distance_bits = distances.view(np.int32)
    for batch_index in range(len(points)):
        xs, ys, zs = points[batch_index, 0], points[batch_index, 1], points[batch_index, 2]
        min_distances[:] = np.iinfo(np.int32).max
        last_index = 0
        for step in range(1, count):
            x, y, z = xs[last_index], ys[last_index], zs[last_index]
            for k in range(point_count):
                distances[k] = _compute_squared_norm(xs[k] - x, ys[k] - y, zs[k] - z)
            max_key = 0
            for k in range(point_count):
                min_distances[k] = min(min_distances[k], distance_bits[k])
                max_key = max(max_key, (np.int64(min_distances[k]) << 32) + (point_count - 1 - k))
            last_index = indices[batch_index, step] = point_count - 1 - max_key % 2**32
    return indices


def _select_farthest_points_torch(points: Tensor, count: int) -> Tensor:
    indices = points.new_zeros((len(points), count), dtype=torch.int64)
    min_distances = points.new_full(points.shape[:2], torch.inf)
    for step in range(1, count):
        last_index = indices[:, step - 1 : step]
        offsets = points - points.take_along_dim(last_index[..., None], dim=1)
        min_distances = torch.minimum(min_distances, offsets.square().sum(-1))
        indices[:, step] = min_distances.argmax(dim=1)
    return indices


@njit(cache=True, nogil=True)
def _query_ball_points_numba(
    centers: FloatArray, points: FloatArray, squared_radius: float, count: int
) -> IndexArray:
    indices = np.full((len(points), centers.shape[2], count), -1, np.int64)
    point_count = points.shape[2]
    is_inside = np.zeros(point_count + 8, np.uint8)
    mask_words, hit_indices = (
        is_inside[: (point_count + 7) // 8 * 8].view(np.uint64),
        np.empty(count + _BLOCK_SIZE, np.int64),
    )
    for batch_index in range(len(points)):
        xs, ys, zs = points[batch_index, 0], points[batch_index, 1], points[batch_index, 2]
        for center in range(centers.shape[2]):
            x, y, z = (
                centers[batch_index, 0, center],
                centers[batch_index, 1, center],
                centers[batch_index, 2, center],
            )
            hit_count = start = 0
            while start < point_count and hit_count < count:
                stop = min(start + _BLOCK_SIZE, point_count)
                for k in range(np.uint64(start), np.uint64(stop)):
                    is_inside[k] = _compute_squared_norm(
                        xs[k] - x, ys[k] - y, zs[k] - z
                    ) < np.float32(squared_radius)
                # Most points are outside the ball, so test eight mask bytes at a time.
                for word in range(start // 8, (stop + 7) // 8):
                    if mask_words[word]:
                        for index in range(8 * word, 8 * word + 8):
                            hit_indices[np.uint64(hit_count)] = index
                            hit_count += int(is_inside[np.uint64(index)])
                start = stop
            for slot in range(min(hit_count, count)):
                indices[batch_index, center, slot] = hit_indices[slot]
    return indices


def _query_ball_points_torch(
    centers: Tensor, points: Tensor, squared_radius: float, count: int
) -> Tensor:
    point_count = points.shape[1]
    ranks = torch.arange(1, count + 1, device=points.device)
    index_chunks = []
    for chunk in centers.split(max(1, _MAX_PAIRS_PER_CHUNK // (len(points) * point_count)), dim=1):
        is_inside = (chunk[:, :, None] - points[:, None]).square().sum(-1) < squared_radius
        target_ranks = ranks.expand(*chunk.shape[:2], count).contiguous()
        index_chunks.append(torch.searchsorted(is_inside.cumsum(-1), target_ranks))
    indices = torch.cat(index_chunks, dim=1)
    return indices.masked_fill_(indices == point_count, -1)

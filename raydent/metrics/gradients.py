"""The cost of fixed point correspondences, computed in torch so that it is differentiable."""

from typing import Any

import torch

from raydent.metrics.point_cloud_batch import Array, Metric, is_tensor
from raydent.metrics.solver import Correspondences


def as_tensor(values: Any, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Convert `values`. Arrays are copied: torch rejects negative strides and read-only memory."""
    return (values if is_tensor(values) else torch.from_numpy(values.copy())).to(device, dtype)


def compute_correspondence_cost(
    a: Any, b: Any, pairs: Array, correspondences: Correspondences, metric: Metric
) -> torch.Tensor:
    """One cost for each pair. At least one of `a` and `b`, both (B, N, 3), is a tensor."""
    tensors = [points for points in (a, b) if is_tensor(points)]
    device = min((tensor.device for tensor in tensors), key=lambda device: device.type == "cpu")
    has_float64 = any(tensor.dtype == torch.float64 for tensor in tensors)
    dtype = torch.float64 if has_float64 else torch.float32
    # A float64 array beside a float32 tensor is subtracted first and rounded afterwards.
    compute_dtype = torch.float64 if len(tensors) == 1 and device.type != "mps" else dtype

    def gather_points(points: Any, cloud_indices: Array, indices: Any) -> torch.Tensor:
        row_offsets = as_tensor(cloud_indices, device, torch.int64)[:, None] * points.shape[1]
        rows = row_offsets + as_tensor(indices, device, torch.int64)
        flat_points = as_tensor(points, device, compute_dtype).reshape(-1, 3)
        return flat_points.index_select(0, rows.flatten()).view(*rows.shape, 3)

    offsets = gather_points(a, pairs[:, 0], correspondences.a_indices) - gather_points(
        b, pairs[:, 1], correspondences.b_indices
    )
    # The norm's gradient is zero where two points coincide; a square root's would be NaN.
    costs = offsets.square().sum(-1) if metric == "cd" else offsets.norm(dim=-1)
    return (costs * as_tensor(correspondences.weights, device, compute_dtype)).sum(-1).to(dtype)

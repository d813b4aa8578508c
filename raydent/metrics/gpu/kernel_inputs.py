"""Clouds and pairs in the layout that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from raydent.metrics.gpu.kernels import UNROLL_FACTOR
from raydent.metrics.gradients import as_tensor
from raydent.metrics.point_cloud_batch import PointCloudBatch


class PackedClouds:
    """Clouds centered and scaled in float64, so that the kernels' float32 loses no precision."""

    def __init__(self, clouds: PointCloudBatch, device: torch.device) -> None:
        self.original_points = as_tensor(clouds.points, device, torch.float64).detach()
        self.point_counts = as_tensor(clouds.lengths, device, torch.int64)
        self.padded_length = (
            -(-self.original_points.shape[1] // UNROLL_FACTOR.value) * UNROLL_FACTOR.value
        )
        rows = torch.arange(self.padded_length, device=device).minimum(
            self.point_counts[:, None] - 1
        )
        points = self.original_points.take_along_dim(rows[..., None], dim=1)
        self.centers = (points.amin(dim=1) + points.amax(dim=1)) / 2
        points = points - self.centers[:, None]
        self.radii = points.abs().amax(dim=(1, 2)).clamp(min=1e-300)
        points = points / self.radii[:, None, None]
        self.points = torch.cat([points, points.square().sum(-1, keepdim=True)], -1).float()


class KernelInputs(NamedTuple):
    """The arguments of one kernel launch, and the factors that convert its results back."""

    arguments: tuple[Tensor, Tensor, Tensor, Tensor]  # the first four of every kernel
    scales: Tensor  # for each pair, the caller's length for a length of 1 in the kernel


def build_kernel_inputs(a: PackedClouds, b: PackedClouds, i: Tensor, j: Tensor) -> KernelInputs:
    """The kernel inputs for the pairs (cloud `i[k]` of `a`, cloud `j[k]` of `b`)."""
    shifts = a.centers[i] - b.centers[j]
    scales = torch.maximum(shifts.abs().amax(dim=1) + a.radii[i], b.radii[j])
    frames = torch.column_stack([shifts, a.radii[i], b.radii[j]]) / scales[:, None]
    pairs = torch.column_stack(
        [4 * a.padded_length * i, 4 * b.padded_length * j, a.point_counts[i], b.point_counts[j]]
    )
    return KernelInputs((a.points, b.points, pairs, frames.float()), scales)

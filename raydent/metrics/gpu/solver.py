"""Many pairs of clouds on a GPU. Pairs that float32 cannot certify fall back to the CPU."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor

from raydent.metrics import auction_constants
from raydent.metrics.cpu.solver import CpuSolver
from raydent.metrics.gpu import kernels, launch
from raydent.metrics.gpu.kernel_inputs import PackedClouds, build_kernel_inputs
from raydent.metrics.gradients import as_tensor, compute_correspondence_cost
from raydent.metrics.point_cloud_batch import Array, Metric, PointCloudBatch
from raydent.metrics.solver import Correspondences, is_within_tolerance

MAX_AUCTION_POINTS = 4096  # a whole cloud must fit in one program's registers
_MAX_PAIRS_PER_CHUNK = 2**16
_MAX_CORRESPONDENCES_PER_CHUNK = 2**22


def get_launch_options(block_size: int) -> dict[str, Any]:
    """Triton options for 16 points per thread, so that each loaded point is reused many times."""
    return {"num_warps": max(1, block_size // 512), "enable_fp_fusion": True}


def _launch_kernel(
    kernel: Any, grid: tuple[int, ...], block_size: int, *arguments: Any, **flags: bool
) -> None:
    launch.launch_kernel(
        kernel, grid, *arguments, BLOCK=block_size, **get_launch_options(block_size), **flags
    )


def _select_block_size(point_count: int, max_block_size: int) -> int:
    return min(max(triton.next_power_of_2(point_count), 32), max_block_size)


def _find_nearest_correspondences(
    a: PackedClouds, b: PackedClouds, i: Tensor, j: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Correspondences from each point of a to its nearest in b."""
    block_size = _select_block_size(
        a.padded_length, 256
    )  # small, so that a few pairs still fill the device
    grid = len(i), triton.cdiv(a.padded_length, block_size)
    nearest_indices = i.new_empty((len(i), grid[1] * block_size))
    _launch_kernel(
        kernels.find_nearest_indices,
        grid,
        block_size,
        *build_kernel_inputs(a, b, i, j).arguments,
        nearest_indices,
    )
    rows, weights = _enumerate_points(a, i)
    return rows, nearest_indices[:, : rows.shape[1]], weights


def _enumerate_points(clouds: PackedClouds, cloud_indices: Tensor) -> tuple[Tensor, Tensor]:
    rows = torch.arange(clouds.original_points.shape[1], device=cloud_indices.device).repeat(
        len(cloud_indices), 1
    )
    sizes = clouds.point_counts[cloud_indices, None]
    return rows, (rows < sizes) / sizes.double()


def _compute_chamfer_lower_bound(a: PackedClouds, b: PackedClouds, i: Tensor, j: Tensor) -> Tensor:
    block_size = _select_block_size(a.padded_length, 2048)
    grid = len(i), triton.cdiv(a.padded_length, block_size)
    arguments, scales = build_kernel_inputs(a, b, i, j)
    sums = scales.new_empty(grid)
    _launch_kernel(kernels.compute_chamfer_lower_bound, grid, block_size, *arguments, sums)
    return sums.sum(dim=1) * scales**2


def _run_auction(
    a: PackedClouds,
    b: PackedClouds,
    i: Tensor,
    j: Tensor,
    cutoffs: Tensor,
    tolerance: float,
    return_assignment: bool,
) -> tuple[Tensor, Tensor]:
    """(P, 2) EMD bounds and, with `return_assignment`, the index in b of each point of a."""
    arguments, scales = build_kernel_inputs(a, b, i, j)
    block_size = _select_block_size(a.padded_length, MAX_AUCTION_POINTS)
    # The 1e-6 margins make the kernel's float32 comparisons hold in float64 too.
    kernel_cutoffs = (cutoffs / scales * (1 + 1e-6)).float()
    bounds = kernel_cutoffs.new_empty((len(i), 2))
    assignment = i.new_empty((len(i), block_size if return_assignment else 1))
    auction_arguments = (
        kernel_cutoffs,
        bounds,
        assignment,
        max(tolerance - 1e-6, 0.0),
        auction_constants.MAX_BIDS_PER_POINT,
    )
    _launch_kernel(
        kernels.run_auction,
        (len(i),),
        block_size,
        *arguments,
        *auction_arguments,
        MATCHING=return_assignment,
    )
    return bounds * scales[:, None], assignment


def match_points(a: Tensor, b: Tensor, tolerance: float) -> Tensor:
    """(B, N) indices into `b` of the auction's assignment, for two (B, N, 3) batches.

    Nothing is copied to or from the host.
    """
    batch_size, point_count, _ = a.shape
    indices = torch.arange(batch_size, device=a.device)
    lengths: Any = torch.full_like(indices, point_count)
    packed_a, packed_b = (
        PackedClouds(PointCloudBatch(points, lengths), a.device) for points in (a, b)
    )
    # A cutoff of zero skips the auction of a non-finite pair, which would use every bid.
    cutoffs = torch.where((packed_a.radii + packed_b.radii).isfinite(), torch.inf, 0.0)
    _, assignment = _run_auction(packed_a, packed_b, indices, indices, cutoffs, tolerance, True)
    return assignment[:, :point_count]


class GpuSolver:
    """The `DistanceSolver` that runs Triton kernels on `device`."""

    def __init__(
        self, a: PointCloudBatch, b: PointCloudBatch, metric: Metric, device: torch.device
    ) -> None:
        self._clouds, self._metric, self._device = (a, b), metric, device
        self._a = PackedClouds(a, device)
        self._b = self._a if b is a else PackedClouds(b, device)

    def compute_bounds(self, pairs: Array, cutoffs: Array, tolerance: float) -> Array:
        """See `DistanceBounds.compute_bounds`."""
        bounds = np.tile([0.0, np.inf], (len(pairs), 1))
        for chunk in _split_chunks(
            np.flatnonzero(self._get_supported_mask(pairs)), _MAX_PAIRS_PER_CHUNK
        ):
            if self._metric == "cd":
                i, j = self._upload_indices(pairs[chunk])
                forward = _compute_chamfer_lower_bound(self._a, self._b, i, j)
                bounds[chunk, 0] = (
                    (forward + _compute_chamfer_lower_bound(self._b, self._a, j, i)).cpu().numpy()
                )
            else:
                bounds[chunk], _ = self._solve_auctions(
                    pairs[chunk], cutoffs[chunk], tolerance, False
                )
        is_uncertified = ~is_within_tolerance(bounds[:, 0], bounds[:, 1], tolerance)
        bounds[is_uncertified, 1] = np.inf
        pending_indices = np.flatnonzero(is_uncertified & (bounds[:, 0] < cutoffs))
        for chunk in _split_chunks(
            pending_indices,
            1 + _MAX_CORRESPONDENCES_PER_CHUNK // (self._a.padded_length + self._b.padded_length),
        ):
            if self._metric == "cd":
                correspondences = self.find_correspondences(pairs[chunk], tolerance)
                costs = compute_correspondence_cost(
                    self._a.original_points,
                    self._b.original_points,
                    pairs[chunk],
                    correspondences,
                    "cd",
                )
                bounds[chunk] = costs.cpu().numpy()[:, None]
            else:
                bounds[chunk] = self._cpu_solver.compute_bounds(
                    pairs[chunk], cutoffs[chunk], tolerance
                )
        return bounds

    def find_correspondences(self, pairs: Array, tolerance: float) -> Correspondences:
        """See `DistanceSolver.find_correspondences`."""
        i, j = self._upload_indices(pairs)
        if self._metric == "cd":
            from_b, to_a, weights = _find_nearest_correspondences(self._b, self._a, j, i)
            directions = zip(
                _find_nearest_correspondences(self._a, self._b, i, j),
                (to_a, from_b, weights),
                strict=True,
            )
            return Correspondences(*(torch.cat(halves, dim=1) for halves in directions))
        if not self._get_supported_mask(pairs).all():
            return self._cpu_solver.find_correspondences(pairs, tolerance)
        bounds, assignment = self._solve_auctions(
            pairs, np.full(len(pairs), np.inf), tolerance, True
        )
        rows, weights = _enumerate_points(self._a, i)
        correspondences = Correspondences(rows, assignment[:, : rows.shape[1]], weights)
        pending_indices = np.flatnonzero(
            ~is_within_tolerance(bounds[:, 0], bounds[:, 1], tolerance)
        )
        return (
            _replace_rows(
                correspondences,
                pending_indices,
                self._cpu_solver.find_correspondences(pairs[pending_indices], tolerance),
            )
            if len(pending_indices)
            else correspondences
        )

    @cached_property
    def _cpu_solver(self) -> CpuSolver:
        return CpuSolver(*self._clouds, self._metric)

    def _upload_indices(self, pairs: Array) -> tuple[Tensor, ...]:
        return as_tensor(pairs, self._device, torch.int64).unbind(dim=1)

    def _get_supported_mask(self, pairs: Array) -> Array:
        a, b = self._clouds
        has_equal_sizes = a.lengths[pairs[:, 0]] == b.lengths[pairs[:, 1]]
        return (has_equal_sizes & (self._a.padded_length <= MAX_AUCTION_POINTS)) | (
            self._metric == "cd"
        )

    def _solve_auctions(
        self, pairs: Array, cutoffs: Array, tolerance: float, return_assignment: bool
    ) -> tuple[Array, Tensor]:
        kernel_cutoffs = as_tensor(cutoffs, self._device, torch.float64)
        i, j = self._upload_indices(pairs)
        bounds, assignment = _run_auction(
            self._a, self._b, i, j, kernel_cutoffs, tolerance, return_assignment
        )
        return bounds.cpu().numpy(), assignment


def _split_chunks(indices: Array, size: int) -> list[Array]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _replace_rows(
    correspondences: Correspondences, row_indices: Array, replacements: Correspondences
) -> Correspondences:
    fields = []
    for field, replacement in zip(correspondences, replacements, strict=True):
        padded = torch.nn.functional.pad(field, (0, max(0, replacement.shape[1] - field.shape[1])))
        padded[row_indices] = 0
        padded[row_indices, : replacement.shape[1]] = as_tensor(
            replacement, field.device, field.dtype
        )
        fields.append(padded)
    return Correspondences(*fields)

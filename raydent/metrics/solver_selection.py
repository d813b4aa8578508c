"""Select the CPU or GPU solver."""

import warnings
from functools import cache
from typing import TYPE_CHECKING

from raydent.errors import format_error_cause
from raydent.metrics.cpu.solver import CpuSolver
from raydent.metrics.point_cloud_batch import Metric, PointCloudBatch
from raydent.metrics.solver import DistanceSolver

if TYPE_CHECKING:
    import torch


@cache
def supports_triton(device: torch.device) -> bool:
    """Whether Triton kernels run on `device`. Warns once if they do not on a CUDA device."""
    if device.type != "cuda":
        return False
    try:
        from raydent.metrics.gpu.probe import launch_probe_kernel

        launch_probe_kernel(device)
    except Exception as error:  # Triton passes on the errors of its compiler subprocesses.
        warnings.warn(
            f"Triton cannot run on {device} ({format_error_cause(error)}), so Chamfer and EMD "
            "use the CPU. For the GPU kernels, install triton, a C compiler and Python's headers.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def select_solver(a: PointCloudBatch, b: PointCloudBatch, metric: Metric) -> DistanceSolver:
    """The GPU if either set is on one that runs Triton kernels; otherwise the CPU."""
    if (a.on_gpu or b.on_gpu) and supports_triton(device := (a if a.on_gpu else b).points.device):
        from raydent.metrics.gpu.solver import GpuSolver

        return GpuSolver(a, b, metric, device)
    return CpuSolver(a, b, metric)

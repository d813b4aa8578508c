"""EMD as a training loss."""

from torch import Tensor

from raydent.metrics import solver_selection
from raydent.metrics.distances import emd


def compute_emd_loss(predicted: Tensor, target: Tensor, tolerance: float) -> Tensor:
    """The (B,) EMDs between two (B, N, 3) batches, for N up to 4,096.

    Unlike `emd`, this never synchronizes with a GPU that runs Triton kernels. So there, a pair
    whose auction stops before it proves `tolerance` keeps its last assignment, and non-finite
    coordinates give a non-finite loss instead of an error.
    """
    if not solver_selection.supports_triton(predicted.device):
        return emd(predicted, target, tolerance=tolerance)
    from raydent.metrics.gpu.solver import match_points

    matched = target.take_along_dim(match_points(predicted, target, tolerance)[..., None], dim=1)
    return (predicted - matched).norm(dim=-1).mean(dim=1)

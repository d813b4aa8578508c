"""A diffusion model of fields per domain: a Gaussian's denoiser plus a convolutional residual."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raydent.geometry.radial_map import GRID_SIZE
from raydent.networks.field_gaussians import CELL_COUNT, FieldGaussians
from raydent.networks.layers import extract_detail
from raydent.networks.ode_solvers import solve_adams_bashforth
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Scalar
from raydent.networks.unet import UNet

# Per cell. Below the first level only scanner noise is left; above the second, no attachment is.
LOG_SIGMA_RANGE = [math.log(0.03), math.log(10.0)]
_FREQUENCY_COUNT = 4
_FIELD_SCALE_MM, _DETAIL_SCALE_MM = 0.4, 0.02


class FieldCondition(NamedTuple):
    """What the denoiser knows of each tooth's domain."""

    means: Tensor  # (teeth, CELL_COUNT): the domain's mean, which centered fields omit.
    gaussian_indices: Tensor
    features: Tensor  # The domain or the age, then the one-hot tooth position.


class FieldDiffusion(nn.Module):
    """The denoisers of `gaussian_count` Gaussians share one U-Net, which takes the condition."""

    loss_weights: Tensor  # (CELL_COUNT,): one in the template's region, and zero outside.

    def __init__(self, *, gaussian_count: int, feature_count: int, width: int) -> None:
        super().__init__()
        self.gaussians = FieldGaussians(gaussian_count)
        self.network = UNet(
            channel_count=3, condition_size=feature_count + 2 * _FREQUENCY_COUNT, width=width
        )
        self.register_buffer("loss_weights", torch.ones(CELL_COUNT))

    def compute_loss(self, fields: Tensor, condition: FieldCondition, rng: ShardedRng) -> Scalar:
        """Return the denoising error of `fields`, relative to the Gaussian's (eq. 4)."""
        low, high = LOG_SIGMA_RANGE
        sigmas = (low + (high - low) * rng.sample_uniform()).exp()
        noisy = fields + sigmas[:, None] * rng.sample_normal(CELL_COUNT)
        estimates, residuals = self._denoise_fields(noisy, sigmas, condition)
        errors = (estimates + residuals - fields) / self.gaussians.compute_posterior_deviations(
            sigmas
        )
        return (errors**2 * self.loss_weights).mean() / self.loss_weights.mean()

    def map_to_gaussian(self, fields: Tensor, condition: FieldCondition, step_count: int) -> Tensor:
        """Follow the probability flow to noise, and return along the Gaussian's own flow."""
        return self._integrate_flow(fields, condition, range(step_count + 1))

    def map_from_gaussian(
        self, fields: Tensor, condition: FieldCondition, step_count: int
    ) -> Tensor:
        """Invert `map_to_gaussian`, up to the solver's error."""
        return self._integrate_flow(fields, condition, range(step_count, -1, -1))

    def _denoise_fields(
        self, noisy: Tensor, sigmas: Tensor, condition: FieldCondition
    ) -> tuple[Tensor, Tensor]:
        """Return the Gaussian's estimate of the clean fields, and the network's correction."""
        with torch.autocast(noisy.device.type, enabled=False):
            estimates = self.gaussians.apply_power(noisy, condition.gaussian_indices, sigmas, 1, -1)
        shapes = (estimates + condition.means).view(-1, 1, GRID_SIZE, GRID_SIZE)
        channels = [
            shapes / _FIELD_SCALE_MM,
            (extract_detail(shapes) / _DETAIL_SCALE_MM).asinh(),
            ((noisy - estimates) / sigmas[:, None]).view_as(shapes),
        ]
        angles = sigmas.log()[:, None] * 2.0 ** torch.arange(
            -2, _FREQUENCY_COUNT - 2, device=noisy.device
        )
        outputs = self.network(
            torch.cat(channels, dim=1),
            torch.cat([condition.features, angles.sin(), angles.cos()], dim=1),
        )
        scales = self.gaussians.compute_posterior_deviations(sigmas) * self.loss_weights
        return estimates, scales * outputs.flatten(1)

    def _integrate_flow(self, fields: Tensor, condition: FieldCondition, steps: range) -> Tensor:
        """Integrate eq. 3 of docs/method.md, in which the Gaussian's own flow is at rest."""
        if len(steps) == 1 or not self.network.is_trained():
            return fields
        low, high = LOG_SIGMA_RANGE
        indices = condition.gaussian_indices

        def compute_velocity(state: Tensor, log_sigma: float) -> Tensor:
            sigmas = state.new_full((len(state),), math.exp(log_sigma))
            noisy = self.gaussians.apply_power(state, indices, sigmas, -0.5, 0.5)
            _, residuals = self._denoise_fields(noisy, sigmas, condition)
            return -self.gaussians.apply_power(residuals, indices, sigmas, 0.5, -0.5)

        log_sigmas = [low + (high - low) * step / (len(steps) - 1) for step in steps]
        return solve_adams_bashforth(compute_velocity, fields, log_sigmas)

"""DDIB as published: one MLP denoiser per domain, and DDIM in both directions."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.layers import build_mlp, compute_fourier_features, zero_init_last_layer
from raydent.networks.ode_solvers import solve_euler
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Scalar
from raydent.networks.translator import DiffusionBridge, DomainOrAge, Standardizer

NOISE_LEVEL_COUNT = 1000


def _build_norm_linear(input_size: int, output_size: int, dropout: float = 0) -> nn.Sequential:
    norm = nn.GroupNorm(min(32, input_size // 8), input_size)
    return nn.Sequential(norm, nn.SiLU(), nn.Dropout(dropout), nn.Linear(input_size, output_size))


class _ResidualBlock(nn.Module):
    def __init__(self, width: int, time_width: int) -> None:
        super().__init__()
        self.first, self.second = (
            _build_norm_linear(width, width),
            zero_init_last_layer(_build_norm_linear(width, width, dropout=0.2)),
        )
        self.time = nn.Linear(time_width, width)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return x + self.second(self.first(x) + self.time(time))


class _Denoiser(nn.Module):
    frequencies: Tensor

    def __init__(self, latent_size: int, width: int, depth: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, -4, 128)[None])
        self.time = nn.Sequential(build_mlp(256, width, width, activation=nn.SiLU), nn.SiLU())
        self.entry = nn.Linear(latent_size, width)
        self.early, self.middle, self.late = (
            nn.ModuleList(_ResidualBlock(size, width) for _ in range(count))
            for size, count in ((width, depth), (width, 2), (2 * width, depth))
        )
        self.exit = zero_init_last_layer(_build_norm_linear(2 * width, latent_size))

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        time = self.time(compute_fourier_features(level.float()[:, None], self.frequencies))

        def apply_blocks(blocks: nn.ModuleList, hidden: Tensor) -> Tensor:
            for block in blocks:
                hidden = block(hidden, time)
            return hidden

        early = apply_blocks(self.early, self.entry(x))
        return self.exit(
            apply_blocks(self.late, torch.cat([apply_blocks(self.middle, early), early], dim=1))
        )


class DdimBridge(DiffusionBridge):
    """Takes `solver_steps` DDIM steps in each direction, up to `NOISE_LEVEL_COUNT`."""

    sigmas: Tensor

    def __init__(
        self, *, domain_count: int, latent_size: int, width: int, depth: int, solver_steps: int
    ) -> None:
        super().__init__()
        self.steps = min(solver_steps, NOISE_LEVEL_COUNT)
        alpha_bar = (
            1 - torch.linspace(1e-4, 0.02, NOISE_LEVEL_COUNT, dtype=torch.float64)
        ).cumprod(dim=0)
        self.register_buffer("sigmas", ((1 - alpha_bar) / alpha_bar).sqrt().float())
        self.standardiser = Standardizer(latent_size)
        self.denoisers = nn.ModuleList(
            _Denoiser(latent_size, width, depth) for _ in range(domain_count)
        )

    def initialize_from_data(self, data: LatentDataset) -> None:
        self.standardiser.fit_statistics(data.latents[np.concatenate(data.get_training_rows())])

    def map_to_noise(self, latents: Latents, domain: DomainOrAge) -> Latents:
        return self._integrate_flow(self.standardiser(latents), domain, 1)

    def map_from_noise(self, noise: Latents, domain: DomainOrAge) -> Latents:
        return self.standardiser.restore_latents(self._integrate_flow(noise, domain, -1))

    def generate_latents(self, noise: Latents, domain: float, position_index: int) -> Latents:
        # The flow ends at the largest noise level, where the variance is not 1.
        return self.map_from_noise(noise * (1 + self.sigmas[-1] ** 2).sqrt(), domain)

    def compute_loss(self, latents: Latents, domain: DomainOrAge, rng: ShardedRng) -> Scalar:
        level, noise = (
            (rng.sample_uniform() * NOISE_LEVEL_COUNT).long(),
            rng.sample_normal(latents.shape[1]),
        )
        noisy = self.standardiser(latents) + self.sigmas[level, None] * noise
        errors = (self._predict_noise(domain, noisy, level) - noise).square()
        return (errors * (1 + self.sigmas[level, None] ** 2)).mean()

    def _predict_noise(self, domain: DomainOrAge, noisy: Latents, level: Tensor) -> Latents:
        """Derive the noise from the network's v-prediction.

        DDIM multiplies an error in the noise by up to 157, so predicting the noise directly gave
        errors of millimeters after a short training.
        """
        sigma = self.sigmas[level, None]
        signal_scale = (1 + sigma**2).rsqrt()
        return signal_scale * (
            sigma * signal_scale * noisy + self.denoisers[int(domain)](signal_scale * noisy, level)
        )

    def _compute_velocity(self, domain: DomainOrAge, y: Tensor, sigma: float) -> Tensor:
        return self._predict_noise(
            domain, y, torch.searchsorted(self.sigmas, y.new_full((1,), sigma))
        )

    def _integrate_flow(self, y: Tensor, domain: DomainOrAge, direction: int) -> Tensor:
        levels = torch.linspace(-1, NOISE_LEVEL_COUNT - 1, self.steps + 1)[1:].round().long()
        sigmas = [0.0, *self.sigmas.cpu()[levels].tolist()]
        return solve_euler(partial(self._compute_velocity, domain), y, sigmas[::direction])

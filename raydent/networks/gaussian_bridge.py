"""DDIB whose denoisers are each domain's Gaussian plus a learned residual.

In standardized coordinates the Gaussian term of the probability flow vanishes, so it is exact and
the solver integrates only the residual (docs/vfnet.md, eq. 3).
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.ddib_paper import DdimBridge
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.layers import build_mlp, zero_init_last_layer
from raydent.networks.ode_solvers import solve_rk4
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Scalar
from raydent.networks.translator import DiffusionBridge, DomainOrAge, Translator, TranslatorSettings
from raydent.statistics.domain_gaussians import DomainGaussians

OUTLIER_Z_SCORE = 3.0  # Beyond this z-score, a domain's Gaussian is not a reliable model.
_GAUSSIAN_KEYS = ("differing_axes", "active_axes", "wear_prior")


def build_residual_network(
    axis_count: int, condition_count: int, width: int, depth: int
) -> nn.Module:
    """Return an MLP with zero output, on `axis_count` values and `condition_count` conditions."""
    return zero_init_last_layer(
        build_mlp(axis_count + condition_count, *[width] * depth, axis_count, activation=nn.SiLU)
    )


class GaussianBridge(DiffusionBridge):
    """The default translator. Its denoisers act on the first `active_axis_count` axes."""

    axes: Tensor
    inverse: Tensor
    means: Tensor
    spreads: Tensor
    # Noise added to the training latents where `spreads` exceeds their observed deviation. Without
    # it, the denoiser would learn to undo that regularization.
    blur: Tensor
    odd: Tensor  # The outlier score at which the scaling limit is halved.
    log_noise: Tensor  # The minimum and maximum of log(sigma).
    # The untrained bridge is already a good model, so only a significant gain replaces it.
    min_total_improvement = 0.5

    def __init__(
        self,
        *,
        domain_count: int,
        latent_size: int,
        width: int,
        depth: int,
        active_axis_count: int,
        solver_steps: int,
        differing_axis_count: int = 12,
        use_wear_prior: bool = True,
    ) -> None:
        """The solver takes `solver_steps` RK4 steps in each direction."""
        super().__init__()
        self.active_axis_count, self.steps = min(active_axis_count, latent_size), solver_steps
        self.differing_axis_count, self.use_wear_prior = differing_axis_count, use_wear_prior
        for name in ("axes", "inverse"):
            self.register_buffer(name, torch.eye(latent_size))
        self.register_buffer("means", torch.zeros(domain_count, latent_size))
        self.register_buffer("spreads", torch.ones(domain_count, latent_size))
        self.register_buffer("blur", torch.zeros(domain_count, self.active_axis_count))
        self.register_buffer("odd", torch.ones(()))
        self.register_buffer("log_noise", torch.zeros(2))
        self.denoisers = nn.ModuleList(
            build_residual_network(self.active_axis_count, 1, width, depth)
            for _ in range(domain_count)
        )

    def initialize_from_data(self, data: LatentDataset) -> FloatArray:
        return self._fit_gaussians(data, data.get_training_rows(), data.dataset.cohort.by_age)

    def _fit_gaussians(
        self, data: LatentDataset, domain_rows: Sequence[IndexArray], is_by_age: bool
    ) -> FloatArray:
        """Fit to `domain_rows`, youngest first if `is_by_age`. Returns the hidden motion matrix."""
        dataset, rows = data.dataset, np.concatenate(domain_rows)
        use_prior = is_by_age and self.use_wear_prior
        gaussians, hidden_motion = data.linearize_decoder(rows).fit_domain_gaussians(
            data.latents[rows].cpu().double().numpy(),
            np.repeat(np.arange(len(domain_rows)), [*map(len, domain_rows)]),
            dataset.patient_indices[rows],
            self.differing_axis_count,
            dataset.radii[domain_rows[0][:1000]].mean(axis=0) if use_prior else None,
        )
        self.initialize_from_gaussians(gaussians, [data.latents[rows] for rows in domain_rows])
        return hidden_motion

    def initialize_from_gaussians(
        self, gaussians: DomainGaussians, latents: Sequence[Latents]
    ) -> None:
        """Set the buffers from `gaussians`, fitted to `latents` (one batch per domain)."""
        self.axes.copy_(torch.from_numpy(gaussians.axes))
        self.inverse.copy_(torch.from_numpy(np.linalg.inv(gaussians.axes)))
        self.means[: len(latents)] = torch.from_numpy(gaussians.means)
        self.spreads[: len(latents)] = torch.from_numpy(gaussians.standard_deviations)
        active_deviations = self.spreads[: len(latents), : self.active_axis_count]
        self.log_noise.copy_(
            torch.stack([active_deviations.min() / 6, active_deviations.max() * 4]).log()
        )
        standardized = [
            (batch - self.means[d]) @ self.inverse / self.spreads[d]
            for d, batch in enumerate(latents)
        ]
        observed_variances = torch.stack(
            [batch[:, : self.active_axis_count].square().mean(dim=0) for batch in standardized]
        )
        self.blur[: len(latents)] = (1 - observed_variances).clamp(min=0).sqrt()
        self.odd.copy_(
            0.2 + 2 * self._compute_outlier_score(torch.cat(standardized)).quantile(0.95)
        )

    def forward(self, latents: Latents, source: float, target: float) -> Latents:
        noise = self._limit_outlier_scaling(self.map_to_noise(latents, source), source, target)
        return self.map_from_noise(noise, target)

    def apply_gaussian_transport(self, latents: Latents, source: float, target: float) -> Latents:
        """Translate `latents` with the Gaussians alone, without the denoisers."""
        return self._restore_latents(
            self._limit_outlier_scaling(self._standardize_latents(latents, source), source, target),
            target,
        )

    def apply_mean_shift(self, latents: Latents, source: float, target: float) -> Latents:
        """Add the difference between the means of `target` and `source` to `latents`."""
        return latents + self._lookup_row(self.means, target) - self._lookup_row(self.means, source)

    def map_to_noise(self, latents: Latents, domain: DomainOrAge) -> Latents:
        return self._integrate_flow(self._standardize_latents(latents, domain), domain, 1)

    def map_from_noise(self, noise: Latents, domain: DomainOrAge) -> Latents:
        return self._restore_latents(self._integrate_flow(noise, domain, -1), domain)

    def generate_latents(self, noise: Latents, domain: float, position_index: int) -> Latents:
        # `spreads` includes a variance floor, which would move a sample along axes on which no
        # tooth varies and the decoder is untrained. The last axis has little else than that floor.
        spreads = self._lookup_row(self.spreads, domain).flatten()
        floor_fractions = torch.cat(
            [
                self._lookup_row(self.blur, domain).flatten(),
                spreads[-1] / spreads[self.active_axis_count :],
            ]
        )
        gains = (1 - floor_fractions**2).clamp(min=0).sqrt()
        return self._restore_latents(gains * self._integrate_flow(noise, domain, -1), domain)

    def compute_loss(self, latents: Latents, domain: DomainOrAge, rng: ShardedRng) -> Scalar:
        """Return the v-prediction loss of the residual network (docs/vfnet.md, eq. 4)."""
        clean, noise = (
            self._standardize_latents(latents, domain)[:, : self.active_axis_count],
            rng.sample_normal(self.active_axis_count),
        )
        clean = clean + self._lookup_row(self.blur, domain) * rng.sample_normal(
            self.active_axis_count
        )
        log_noise = torch.lerp(self.log_noise[0], self.log_noise[1], rng.sample_uniform(1))
        cos, sin = self._compute_mixing_weights(log_noise, domain)
        predicted = self._predict_residual(
            cos * clean + sin * noise, self._normalize_noise_level(log_noise), domain
        )
        return (predicted - (sin * clean - cos * noise)).square().mean()

    def _lookup_row(self, table: Tensor, domain: DomainOrAge) -> Tensor:
        return table[int(domain)]

    def _run_denoiser(self, inputs: Tensor, domain: DomainOrAge) -> Tensor:
        return self.denoisers[int(domain)](inputs)

    def _standardize_latents(self, latents: Latents, domain: DomainOrAge) -> Latents:
        return (
            (latents - self._lookup_row(self.means, domain))
            @ self.inverse
            / self._lookup_row(self.spreads, domain)
        )

    def _restore_latents(self, standardized: Latents, domain: DomainOrAge) -> Latents:
        return (
            standardized * self._lookup_row(self.spreads, domain)
        ) @ self.axes + self._lookup_row(self.means, domain)

    def _limit_outlier_scaling(self, noise: Latents, source: float, target: float) -> Latents:
        """Keep an outlier's excess constant in mm, invertibly (docs/vfnet.md, eq. 5).

        Wear varies several times more in old teeth than in young ones. Scaling would otherwise
        multiply the wear of a worn tooth labeled young, and the anomalies of an atypical tooth.
        """
        ratio = (
            self._lookup_row(self.spreads, source) / self._lookup_row(self.spreads, target)
        ).flatten()
        limit = OUTLIER_Z_SCORE / (1 + (self._compute_outlier_score(noise) / self.odd) ** 4)
        clamped = noise.clamp(-limit, limit)
        return clamped + (noise - clamped) * ratio

    def _compute_outlier_score(self, standardized: Latents) -> Tensor:
        """Return the mean squared z-score on the axes that translation leaves unchanged.

        The divisor is at least 16, because fewer axes give an unreliable score.
        """
        is_fixed = (self.spreads[0] == self.spreads[1])[self.active_axis_count :]
        squares = standardized[:, self.active_axis_count :].square().where(is_fixed, 0)
        return squares.sum(dim=1, keepdim=True) / is_fixed.sum().clamp(min=16)

    def _compute_mixing_weights(
        self, log_noise: Tensor, domain: DomainOrAge
    ) -> tuple[Tensor, Tensor]:
        angle = torch.atan2(
            log_noise.exp(), self._lookup_row(self.spreads, domain)[..., : self.active_axis_count]
        )
        return angle.cos(), angle.sin()

    def _normalize_noise_level(self, log_noise: Tensor) -> Tensor:
        return (log_noise - self.log_noise.mean()) / 2

    def _predict_residual(self, y: Tensor, level: Tensor, domain: DomainOrAge) -> Tensor:
        # The gate goes to zero far from the training latents, leaving only the Gaussian term.
        gate = (
            y.norm(dim=1, keepdim=True).pow(4)
            / -((OUTLIER_Z_SCORE**2 * self.active_axis_count) ** 2)
        ).exp()
        return gate * self._run_denoiser(torch.cat([y, level], dim=1), domain)

    def _integrate_flow(self, y: Tensor, domain: DomainOrAge, direction: int) -> Tensor:
        """Integrate eq. 3 of docs/vfnet.md. Time counts half steps, and indexes the tables."""
        min_log_noise, max_log_noise = self.log_noise.unbind()
        half_step_count = 2 * self.steps
        fractions = torch.linspace(0, 1, half_step_count + 1, device=y.device)
        log_noise = torch.lerp(min_log_noise, max_log_noise, fractions)[:, None]
        cos, sin = self._compute_mixing_weights(log_noise, domain)
        gains = (cos * sin * ((min_log_noise - max_log_noise) / half_step_count)).unbind()
        levels = self._normalize_noise_level(log_noise)[:, None].expand(-1, len(y), 1).unbind()

        def compute_velocity(y: Tensor, time: float) -> Tensor:
            return gains[round(time)] * self._predict_residual(y, levels[round(time)], domain)

        integrated = solve_rk4(
            compute_velocity,
            y[:, : self.active_axis_count],
            range(0, half_step_count + 1, 2)[::direction],
        )
        return torch.cat([integrated, y[:, self.active_axis_count :]], dim=1)


class DdibSettings(TranslatorSettings):
    """The `ddib` block. `design` selects `GaussianBridge` or `DdimBridge`."""

    design: Literal["gaussian", "paper"] = "gaussian"
    width: int = Field(ge=8, multiple_of=8)
    depth: PositiveInt
    solver_steps: PositiveInt
    differing_axes: PositiveInt = 12
    active_axes: PositiveInt = 12
    wear_prior: bool = True
    training: TrainingSettings

    def build_network(self, domain_count: int, latent_size: int) -> Translator:
        if self.design == "paper":
            return DdimBridge(
                domain_count=domain_count,
                latent_size=latent_size,
                width=self.width,
                depth=self.depth,
                solver_steps=self.solver_steps,
            )
        return self._build_gaussian_bridge(
            GaussianBridge, domain_count=domain_count, latent_size=latent_size
        )

    def check_overrides(self, name: str, overrides: Mapping[str, Any]) -> str | None:
        # Not an error: a sweep's best.yaml lists every key.
        unused_keys = [f"{name}.{key}" for key in _GAUSSIAN_KEYS if key in overrides]
        if self.design == "paper" and unused_keys:
            return f"not using {', '.join(unused_keys)}, because {name}.design is paper"
        return None

    def _build_gaussian_bridge(
        self, bridge_class: type[GaussianBridge], **sizes: int
    ) -> GaussianBridge:
        return bridge_class(
            **sizes,
            width=self.width,
            depth=self.depth,
            active_axis_count=self.active_axes,
            solver_steps=self.solver_steps,
            differing_axis_count=self.differing_axes,
            use_wear_prior=self.wear_prior,
        )

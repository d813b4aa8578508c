"""VF-Net as published (Ye et al., arXiv:2307.10895), the paper's autoencoder."""

import math

import torch
from torch import Tensor, nn

from raydent.networks.autoencoder import Autoencoder, CrownBatch
from raydent.networks.layers import (
    CoordinateLinear,
    build_mlp,
    compute_standard_normal_kl,
    compute_student_t_nll,
    gather_rows,
)
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Features, Latents, Points, Scalar

_UNIT_MM = 9.8186
_NEIGHBOR_COUNT = 16


class _ResidualMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = build_mlp(width, width // 2, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.inner(x)


def _build_fold(input_size: int, width: int) -> nn.Sequential:
    hidden = [
        nn.Linear(input_size, width),
        nn.ReLU(),
        _ResidualMlp(width),
        _ResidualMlp(width),
        nn.ReLU(),
    ]
    return nn.Sequential(*hidden, CoordinateLinear(width, 3))


def _concatenate_latents(latents: Latents, features: Features) -> Features:
    return torch.cat([latents[:, None].expand(-1, features.shape[1], -1), features], dim=-1)


def compute_rotations(skew: Tensor) -> Tensor:
    """Return exp(`skew`), (B, 3, 3), by Rodrigues' formula: `matrix_exp` would synchronize."""
    half_turns = skew.norm(dim=(1, 2), keepdim=True) / (math.sqrt(2) * math.pi)
    identity = torch.eye(3, device=skew.device)
    return identity + half_turns.sinc() * skew + (half_turns / 2).sinc() ** 2 / 2 * (skew @ skew)


def _augment_points(points: Points, rng: ShardedRng) -> Points:
    """Scale half of the teeth by up to 20%, and rotate them by up to 18 degrees on two axes."""
    amounts = (2 * rng.sample_uniform(3) - 1) * (rng.sample_uniform(1) < 0.5)
    generator = points.new_zeros(len(points), 3, 3)
    generator[:, 0, 1], generator[:, 1, 2] = (math.radians(18) * amounts[:, :2]).T
    with torch.autocast(points.device.type, enabled=False):
        rotated = points @ compute_rotations(generator - generator.mT)
    return rotated * (1 + 0.2 * amounts[:, 2, None, None])


class PaperVFNet(Autoencoder):
    """The published sizes are `latent_size=512`, `width=512` and `point_count=2048`."""

    training_map_names = ()

    def __init__(self, *, latent_size: int, width: int, point_count: int) -> None:
        super().__init__()
        self.latent_size, self.encoder_point_count, self.training_point_count = (
            latent_size,
            point_count,
            point_count,
        )
        quarter, half = width // 4, width // 2
        self.local = nn.Sequential(
            nn.Linear(12, quarter), nn.ReLU(), _ResidualMlp(quarter), _ResidualMlp(quarter)
        )
        self.graph = nn.ModuleList(
            nn.Sequential(_ResidualMlp(size), nn.Linear(size, 2 * size), nn.ReLU())
            for size in (quarter, half)
        )
        self.posterior = build_mlp(width, 2 * width, 2 * latent_size)
        self.projector = nn.Sequential(
            build_mlp(latent_size + quarter, half, quarter, 2), nn.Tanh()
        )
        self.folds = nn.ModuleList(
            [_build_fold(latent_size + 2, width), _build_fold(latent_size + 3, width)]
        )

    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        return self._compute_posterior(
            *self._compute_features(crowns.points[:, : self.encoder_point_count])
        )[0]

    def decode_points(
        self, crowns: CrownBatch, source_latents: Latents, latents: Latents
    ) -> Points:
        return self._apply_folds(self._compute_features(crowns.points)[0], source_latents, latents)

    def compute_loss(self, crowns: CrownBatch, rng: ShardedRng, progress: Scalar) -> Scalar:
        points = _augment_points(crowns.points, rng) if self.training else crowns.points
        features, neighbor_indices = self._compute_features(points)
        mean, log_variance = self._compute_posterior(features, neighbor_indices)
        latents = mean + self.training * (log_variance / 2).exp() * rng.sample_normal(
            self.latent_size
        )
        errors = (self._apply_folds(features, latents, latents) - points) / _UNIT_MM
        kl_term = (
            (4 * progress).clamp(max=1)
            * compute_standard_normal_kl(mean, log_variance)
            * self.training
        )
        return (
            compute_student_t_nll(errors, 0.0005**0.5).sum(dim=(1, 2)) + kl_term
        ).mean() / points.shape[1]

    def _compute_features(self, points: Points) -> tuple[Tensor, Tensor]:
        with torch.no_grad(), torch.autocast(points.device.type, enabled=False):
            points = points / _UNIT_MM
            neighbor_indices = (
                torch.cdist(points, points).topk(_NEIGHBOR_COUNT, largest=False).indices
            )
            outer = points[..., None] * gather_rows(points, neighbor_indices[..., 1])[..., None, :]
        return self.local(torch.cat([points, outer.flatten(2)], dim=-1)), neighbor_indices

    def _compute_posterior(
        self, features: Features, neighbor_indices: Tensor
    ) -> tuple[Tensor, ...]:
        for layer in self.graph:
            features = layer(gather_rows(features, neighbor_indices).amax(dim=2))
        return self.posterior(features.amax(dim=1)).float().chunk(2, dim=-1)

    def _apply_folds(self, features: Features, source_latents: Latents, latents: Latents) -> Points:
        points = self.projector(_concatenate_latents(source_latents, features))
        for fold in self.folds:
            points = fold(_concatenate_latents(latents, points))
        return points * _UNIT_MM

"""LOGAN's overcomplete autoencoder (Yin et al., arXiv:1903.10170)."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from raydent.data.dataset import Dataset
from raydent.geometry.sampling import sample_surface_points
from raydent.metrics import solver_selection
from raydent.metrics.loss import compute_emd_loss
from raydent.networks.autoencoder import Autoencoder, AutoencoderSettings
from raydent.networks.batches import (
    CrownBatch,
)
from raydent.networks.layers import CoordinateLinear, build_mlp
from raydent.networks.pointnet import CENTER_MM, SetAbstraction, SharedMlp
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Points, Scalar

OUTPUT_POINT_COUNT = 2048
_DIAGONAL_MM = 17.0
_SUB_LATENT_SIZE = 64
# Per level: center count, ball radius, set abstraction widths, and sub-latent head width.
_LEVELS = [
    (512, 0.1, (64, 64, 128), 128),
    (256, 0.2, (128, 128, 256), 256),
    (128, 0.3, (256, 256, 256), 256),
    (32, 0.4, (256, 256, 256), 256),
]


class LoganAutoencoder(Autoencoder):
    """The latent has four sub-latents, one per scale, each trained to decode the whole tooth."""

    training_map_names = ()

    latent_size = len(_LEVELS) * _SUB_LATENT_SIZE
    center_mm: Tensor

    def __init__(
        self, *, thinning: int, points: int, loss_points: int, loss_tolerance: float
    ) -> None:
        super().__init__()
        self.encoder_point_count, self.training_point_count = (
            points,
            max(points, OUTPUT_POINT_COUNT),
        )
        self.loss_points, self.loss_tolerance = loss_points, loss_tolerance
        self.levels, self.heads = nn.ModuleList(), nn.ModuleList()
        channels = 0
        for center_count, radius, widths, head in _LEVELS:
            layers = SharedMlp(3 + channels, *(w // thinning for w in widths), use_batch_norm=False)
            self.levels.append(
                SetAbstraction(center_count // thinning, radius, 64 // thinning, layers)
            )
            channels, hidden = widths[-1] // thinning, max(head // thinning, _SUB_LATENT_SIZE)
            self.heads.append(SharedMlp(3 + channels, hidden, hidden, _SUB_LATENT_SIZE))
        self.decoder = build_mlp(self.latent_size, 256, 512, 1024)
        self.decoder.extend([nn.ReLU(), CoordinateLinear(1024, 3 * OUTPUT_POINT_COUNT)])
        self.register_buffer("center_mm", torch.tensor(CENTER_MM), persistent=False)

    def initialize_from_data(self, dataset: Dataset) -> None:
        # The cohort's mean crown: the weights would disclose a training tooth that is used here.
        template = dataset.template
        mean_crown = template.chart.convert_to_mesh(template.radii, template.region_mask)
        points = sample_surface_points(mean_crown, OUTPUT_POINT_COUNT, np.random.default_rng(0))
        self.initialize_decoder(torch.from_numpy(points))

    @torch.no_grad()
    def initialize_decoder(self, points_mm: Tensor) -> None:
        """Make the decoder output the tooth `points_mm`, so that a short training converges."""
        weight, bias = self.decoder[-1].parameters()
        weight.mul_(0.1)
        bias.copy_(self._normalize_points(points_mm[:OUTPUT_POINT_COUNT].to(bias)).flatten())

    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        points = self._normalize_points(crowns.points[:, : self.encoder_point_count])
        features, sub_latents = points[..., :0], []
        for level, head in zip(self.levels, self.heads, strict=True):
            points, features = level(points, features)
            sub_latents.append(head(torch.cat([points, features], dim=-1)).amax(dim=1))
        return torch.cat(sub_latents, dim=1).float()

    def decode_points(
        self, crowns: CrownBatch, source_latents: Latents, latents: Latents
    ) -> Points:
        normalized = self.decoder(latents).unflatten(1, (-1, 3))
        return normalized * _DIAGONAL_MM + self.center_mm

    def compute_loss(self, crowns: CrownBatch, rng: ShardedRng, progress: Scalar) -> Scalar:
        latents = self.encode_crowns(crowns)
        level_masks = torch.eye(len(_LEVELS), device=latents.device).repeat_interleave(
            _SUB_LATENT_SIZE, dim=1
        )
        masked_latents = (level_masks[:, None] * latents).flatten(0, 1)

        def compute_mean_emd(candidate_latents: Latents, point_count: int) -> Tensor:
            decoded = self.decode_points(crowns, latents, candidate_latents)[
                :, rng.sample_subset(OUTPUT_POINT_COUNT, point_count)
            ]
            target_points = crowns.points[:, :point_count].repeat(
                len(candidate_latents) // len(latents), 1, 1
            )
            return compute_emd_loss(decoded, target_points, self.loss_tolerance).sum() / len(
                latents
            )

        return compute_mean_emd(latents, OUTPUT_POINT_COUNT) + 0.1 * compute_mean_emd(
            masked_latents, self.loss_points
        )

    def is_capturable(self, device: torch.device) -> bool:
        return solver_selection.supports_triton(device)

    def _normalize_points(self, points_mm: Tensor) -> Tensor:
        return (points_mm - self.center_mm) / _DIAGONAL_MM


class LoganSettings(AutoencoderSettings):
    """The `logan` block."""

    thinning: Literal[1, 2, 4, 8] = 1  # Divides the encoder's centers, neighbors and widths.
    points: int = Field(ge=512, le=4096)  # Read by the encoder.
    loss_points: int = Field(ge=32, le=2048)  # Per sub-latent loss; the full latent's has 2,048.
    loss_tolerance: PositiveFloat  # Of the loss's earth mover's distance.
    training: TrainingSettings

    def build_network(self) -> Autoencoder:
        return LoganAutoencoder(**self.model_dump(exclude={"training"}))

"""VF-Net on the radial map: a variational autoencoder with 2D point encodings and two folds.

The first fold is linear in the latent and is initialized by PCA, so a few dozen teeth give a usable
model. The second fold, the point encodings and the encoder's correction are residuals that start at
zero.
"""

import math
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from raydent.data.dataset import Dataset
from raydent.geometry.radial_map import GRID_SIZE, PROJECTION_HALF_WIDTH
from raydent.networks.autoencoder import Autoencoder, AutoencoderSettings
from raydent.networks.batches import (
    CrownBatch,
)
from raydent.networks.layers import (
    build_mlp,
    compute_fourier_features,
    compute_standard_normal_kl,
    compute_student_t_nll,
    project_to_map,
    zero_init_last_layer,
)
from raydent.networks.pretrained import copy_learned_weights
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Features, Images, Latents, PointEncodings, Points, Scalar
from raydent.networks.vfnet_paper import PaperVFNet
from raydent.statistics.pca import fit_radial_pca

_FREQUENCY_COUNT = 24
_ERROR_SCALE_MM = 0.02
_LIKELIHOOD_POINT_COUNT = 2048  # Weights the per-point likelihood against the KL term.


def _compute_ray_directions(encodings: PointEncodings, chart_scales: Tensor) -> Points:
    plane_coordinates = encodings * PROJECTION_HALF_WIDTH
    squared = (plane_coordinates**2).sum(dim=-1, keepdim=True).clamp(max=3.99)
    rays = torch.cat([plane_coordinates * (1 - squared / 4).sqrt(), 1 - squared / 2], dim=-1)
    stretched = rays * chart_scales
    # The quotient is exactly 1 on the spherical chart.
    return stretched * (rays.norm(dim=-1, keepdim=True) / stretched.norm(dim=-1, keepdim=True))


def _add_default_chart_scales(
    module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Formats 1 and 2 have no `chart_scales`: their chart is spherical."""
    state.setdefault(f"{prefix}chart_scales", torch.ones(3))


def _sample_images(images: Images, encodings: PointEncodings) -> Features:
    # grid_sample expects (column, row), and its backward pass crashes on NaN coordinates.
    grid = encodings.flip(-1)[:, None].nan_to_num()
    values = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
    return values[:, :, 0].transpose(1, 2)


class VFNet(Autoencoder):
    """Each training step samples `point_count` points per tooth."""

    encoder_point_count = 0
    training_map_names = ("radii",)
    mean: Tensor  # (cells,): the mean radial map.
    analysis: Tensor  # (cells, latent_size): from a map to a latent of unit variance.
    synthesis: Tensor  # (latent_size, cells): from a latent to a map.
    frequencies: Tensor
    chart_scales: Tensor

    def __init__(self, *, latent_size: int, width: int, point_count: int) -> None:
        super().__init__()
        self.latent_size, self.training_point_count = latent_size, point_count
        self.register_buffer("mean", torch.zeros(GRID_SIZE * GRID_SIZE))
        self.register_buffer("analysis", torch.zeros(GRID_SIZE * GRID_SIZE, latent_size))
        self.register_buffer("synthesis", torch.zeros(latent_size, GRID_SIZE * GRID_SIZE))
        self.register_buffer("frequencies", torch.randn(2, _FREQUENCY_COUNT) * 2 * math.pi * 2.5)
        self.register_buffer("chart_scales", torch.ones(3))
        self.register_load_state_dict_pre_hook(_add_default_chart_scales)
        self.correction = zero_init_last_layer(
            build_mlp(latent_size, width, latent_size, activation=nn.SiLU)
        )
        self.log_variance = nn.Parameter(torch.full((latent_size,), -6.0))
        self.projector = zero_init_last_layer(build_mlp(6, 16, 2, activation=nn.SiLU))
        self.fold_code = nn.Linear(latent_size, width)
        self.fold_point = nn.Linear(2 * _FREQUENCY_COUNT + 5, width)
        self.fold = zero_init_last_layer(
            nn.Sequential(nn.SiLU(), *build_mlp(width, width, 3, activation=nn.SiLU))
        )
        nn.init.zeros_(self.fold_code.weight)

    def initialize_from_data(self, dataset: Dataset) -> None:
        """Set the linear encoder and the first fold from the principal components of `dataset`."""
        mean, analysis, synthesis = map(torch.from_numpy, fit_radial_pca(dataset, self.latent_size))
        self.mean.copy_(mean)
        self.chart_scales.copy_(torch.tensor(dataset.template.chart.scales))
        self.analysis[:, : len(synthesis)] = analysis
        self.synthesis[: len(synthesis)] = synthesis

    def load_pretrained_weights(self, source: Self) -> None:
        """The layers that read the latent start again, because its principal axes are refitted."""
        copy_learned_weights(self, source, excluded=("correction.", "fold_code.weight"))
        self.frequencies.copy_(source.frequencies)

    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        with torch.autocast(crowns.radii.device.type, enabled=False):
            linear = (crowns.radii.flatten(1) - self.mean) @ self.analysis
        return linear + 0.03 * self.correction(linear)

    def decode_points(
        self, crowns: CrownBatch, source_latents: Latents, latents: Latents
    ) -> Points:
        encodings = self._encode_points(crowns.points, self._decode_images(source_latents))
        return self._apply_folds(encodings, latents, self._decode_images(latents))

    def displace_points(
        self, crowns: CrownBatch, query_points: Points, source_latents: Latents, latents: Latents
    ) -> Points:
        images = self._decode_images(source_latents)
        encodings = self._encode_points(query_points, images)
        return self._apply_folds(
            encodings, latents, self._decode_images(latents)
        ) - self._apply_folds(encodings, source_latents, images)

    def compute_loss(self, crowns: CrownBatch, rng: ShardedRng, progress: Scalar) -> Scalar:
        """Return the negative evidence lower bound per point (docs/vfnet.md, eq. 1)."""
        mean = self.encode_crowns(crowns)
        latents = mean + self.training * (self.log_variance / 2).exp() * rng.sample_normal(
            self.latent_size
        )
        images = self._decode_images(latents)
        errors = (
            self._apply_folds(self._encode_points(crowns.points, images), latents, images)
            - crowns.points
        )
        kl_weight = (4 * progress).clamp(max=1)
        kl_term = (
            kl_weight
            * compute_standard_normal_kl(mean, self.log_variance).mean()
            / _LIKELIHOOD_POINT_COUNT
        )
        return (
            compute_student_t_nll(errors, _ERROR_SCALE_MM).sum(dim=-1).mean()
            + self.training * kl_term
        )

    def _decode_images(self, latents: Latents) -> Images:
        """Return the first fold's radii, their offset from the mean, and their local relief."""
        with torch.autocast(latents.device.type, enabled=False):
            radial_offsets = (latents.float() @ self.synthesis).view(-1, 1, GRID_SIZE, GRID_SIZE)
        radii = radial_offsets + self.mean.view(GRID_SIZE, GRID_SIZE)
        local_mean = functional.avg_pool2d(radii, 3, stride=1, padding=1, count_include_pad=False)
        return torch.cat([radii, radial_offsets, 20 * (radii - local_mean)], dim=1)

    def _encode_points(self, points: Points, images: Images) -> PointEncodings:
        """Return each point's map coordinates, plus a learned offset of up to one cell."""
        initial_encodings = project_to_map(points / self.chart_scales)
        sampled = _sample_images(images, initial_encodings)
        radial_residual = 20 * (points.norm(dim=-1, keepdim=True) - sampled[..., :1])
        features = torch.cat(
            [3 * initial_encodings, radial_residual.tanh(), sampled[..., :1] - 5, sampled[..., 1:]],
            dim=-1,
        )
        return initial_encodings + self.projector(features).float().tanh() / GRID_SIZE

    def _apply_folds(self, encodings: PointEncodings, latents: Latents, images: Images) -> Points:
        sampled = _sample_images(images, encodings)
        first_fold = _compute_ray_directions(encodings, self.chart_scales) * sampled[..., :1]
        with torch.autocast(latents.device.type, enabled=False):
            features = torch.cat(
                [
                    compute_fourier_features(encodings, self.frequencies),
                    first_fold / 3,
                    sampled[..., 1:],
                ],
                dim=-1,
            )
        # `fold_code` runs once per tooth and is broadcast over the points.
        hidden = self.fold_point(features) + 0.1 * self.fold_code(latents)[:, None]
        return first_fold + 0.05 * self.fold(hidden).float()


class VFNetSettings(AutoencoderSettings):
    """The `vfnet` block. `design` selects `VFNet` or `PaperVFNet`."""

    design: Literal["chart", "paper"] = "chart"
    code_size: int = Field(ge=4, le=1024)
    width: int = Field(ge=8, multiple_of=8)
    points: int = Field(ge=32, le=4096)
    training: TrainingSettings

    def build_network(self) -> Autoencoder:
        network_class = VFNet if self.design == "chart" else PaperVFNet
        return network_class(latent_size=self.code_size, width=self.width, point_count=self.points)

"""An autoencoder whose latent is a grid, and whose decoded surface is finer than the radial map.

The latent holds a field of distances from the template, in mm along its normal, so a distance
between latents is one between surfaces. Both networks are residuals on linear resampling that start
at zero, so the untrained autoencoder is already the best linear one.
"""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from raydent.data.dataset import Dataset
from raydent.geometry.radial_map import FINE_GRID_SIZE, GRID_SIZE
from raydent.networks.autoencoder import Autoencoder, AutoencoderSettings
from raydent.networks.batches import CrownBatch
from raydent.networks.grid_resampling import GridResampler
from raydent.networks.layers import extract_detail, zero_init_last_layer
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Images, Latents, Points, Positions, RadialMaps, Scalar
from raydent.teeth.fdi import POSITION_COUNT

LATENT_GRID_SHAPE = (4, GRID_SIZE // 2, GRID_SIZE // 2)
MAX_CORRECTION_MM = 0.03  # Bounds the encoder's departure from the linear field.
_DETAIL_SCALE_MM = 0.02  # The unit of the networks' inputs and outputs.
_ERROR_SCALE_MM = 0.02  # The loss is quadratic below this error, and linear above it.
_CORRECTION_PENALTY = 0.03  # The cost of a correction, relative to an error of the same size.
_MAX_BLUR_FRACTION = 0.2
_MAX_SHIFT_FINE_CELLS = 2
_GEOMETRY_CHANNEL_COUNT = 3


def unpack_latents(latents: Latents) -> tuple[Images, Tensor]:
    """Return the (teeth, 1, 64, 64) fields in mm, and the (teeth, 16) one-hot tooth positions."""
    grids = latents[:, :-POSITION_COUNT].unflatten(1, LATENT_GRID_SHAPE)
    return functional.pixel_shuffle(grids, 2), latents[:, -POSITION_COUNT:]


def pack_latents(fields: Images, one_hot: Tensor) -> Latents:
    """Invert `unpack_latents`."""
    return torch.cat([functional.pixel_unshuffle(fields, 2).flatten(1), one_hot], dim=1)


def _encode_one_hot(positions: Positions) -> Tensor:
    """`functional.one_hot` checks its range, which can synchronize with the host."""
    return (positions[:, None] == torch.arange(POSITION_COUNT, device=positions.device)).float()


def _shift_offsets(offsets_mm: RadialMaps, rng: ShardedRng) -> RadialMaps:
    """Shift the batch by a few fine cells, so that each edge is seen at every phase of the grid."""
    indices = torch.arange(FINE_GRID_SIZE, device=offsets_mm.device) - _MAX_SHIFT_FINE_CELLS
    for axis in (1, 2):
        shifted = indices + rng.sample_offset(2 * _MAX_SHIFT_FINE_CELLS + 1)
        offsets_mm = offsets_mm.index_select(axis, shifted.clamp(0, FINE_GRID_SIZE - 1))
    return offsets_mm


def _apply_robust_loss(errors_mm: Tensor) -> Tensor:
    return (errors_mm**2 + _ERROR_SCALE_MM**2).sqrt() / _ERROR_SCALE_MM - 1


class GridAutoencoder(Autoencoder):
    """The default autoencoder. Training adds up to `noise_mm` of noise to the latent."""

    latent_size = GRID_SIZE**2 + POSITION_COUNT
    encoder_point_count = training_point_count = 0
    training_map_names = ("fine_radii",)
    geometry: Tensor  # The template's detail, its normal's z component, and the ray cosines.
    loss_weights: Tensor  # On the fine grid: zero outside the region, and summing to one.

    def __init__(self, *, width: int, depth: int, noise_mm: float) -> None:
        super().__init__()
        self.noise_mm, self.resampler = noise_mm, GridResampler()
        self.register_buffer("geometry", torch.zeros(_GEOMETRY_CHANNEL_COUNT, GRID_SIZE, GRID_SIZE))
        self.register_buffer("loss_weights", torch.zeros(FINE_GRID_SIZE, FINE_GRID_SIZE))
        # Without biases, the correction is zero wherever linear resampling is exact.
        self.encoder = zero_init_last_layer(
            nn.Sequential(
                nn.Conv2d(16, 16, 3, padding=1, bias=False),
                nn.SiLU(),
                nn.Conv2d(16, 4, 1, bias=False),
            )
        )
        self.stem = nn.Conv2d(4 * (1 + _GEOMETRY_CHANNEL_COUNT), width, 3, padding=1)
        self.position_embedding = nn.Parameter(torch.zeros(POSITION_COUNT, width))
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(depth))
        self.head = zero_init_last_layer(
            nn.Sequential(nn.SiLU(), nn.Conv2d(width, 16, 3, padding=1))
        )

    def initialize_from_data(self, dataset: Dataset) -> None:
        """Copy the template of `dataset`."""
        template = dataset.template
        self.resampler.set_template(template)
        radii, cosines, normals_z = torch.tensor(
            np.stack([template.radii, template.ray_cosines, template.normals[..., 2]])
        )
        detail = extract_detail(radii[None, None])[0, 0] * cosines / _DETAIL_SCALE_MM
        self.geometry.copy_(torch.stack([detail.asinh(), normals_z, 2 * cosines - 1]))
        region = template.fine_region_mask
        self.loss_weights.copy_(torch.from_numpy(region / region.sum()))

    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        fields, _ = self._encode_offsets(self.resampler.compute_offsets(crowns.fine_radii))
        return pack_latents(fields, _encode_one_hot(crowns.positions))

    def decode_offsets(self, latents: Latents) -> RadialMaps:
        """Return each fine cell's distance from the template, in mm along the normal."""
        return self._decode_fields(*unpack_latents(latents))

    def decode_fine_radii(self, latents: Latents) -> RadialMaps:
        """Return the fine radial maps. They describe the tooth only in the template's region."""
        return self.resampler.compute_radii(self.decode_offsets(latents))

    def decode_points(
        self, crowns: CrownBatch, source_latents: Latents, latents: Latents
    ) -> Points:
        return self.resampler.project_points(crowns.points, self.decode_fine_radii(latents))

    def displace_points(
        self, crowns: CrownBatch, query_points: Points, source_latents: Latents, latents: Latents
    ) -> Points:
        source, target = self.decode_fine_radii(source_latents), self.decode_fine_radii(latents)
        return self.resampler.project_points(query_points, target - source)

    def compute_loss(self, crowns: CrownBatch, rng: ShardedRng, progress: Scalar) -> Scalar:
        """Return the robust error in the region. Validation has no noise, blur or penalty."""
        offsets_mm = self.resampler.compute_offsets(crowns.fine_radii)
        if self.training:
            offsets_mm = _shift_offsets(offsets_mm, rng)
        fields, corrections_mm = self._encode_offsets(offsets_mm)
        if self.training:
            # Cubing keeps most teeth nearly clean, as the latents of real scans are.
            noise_level, blur_level = (rng.sample_uniform(2, 1, 1, 1) ** 3).unbind(1)
            fields = fields - _MAX_BLUR_FRACTION * blur_level * extract_detail(fields)
            fields = fields + self.noise_mm * noise_level * rng.sample_normal(*fields.shape[1:])
        decoded_mm = self._decode_fields(fields, _encode_one_hot(crowns.positions))
        loss = (_apply_robust_loss(decoded_mm - offsets_mm) * self.loss_weights).sum(dim=(1, 2))
        penalty = _CORRECTION_PENALTY * _apply_robust_loss(corrections_mm).mean()
        return loss.mean() + self.training * penalty

    def _encode_offsets(self, offsets_mm: RadialMaps) -> tuple[Images, Images]:
        """Return the fields, and the learned corrections that they include."""
        with torch.autocast(offsets_mm.device.type, enabled=False):
            linear = self.resampler.downsample_offsets(offsets_mm)
            residuals = (offsets_mm - self.resampler.upsample_fields(linear)) / _DETAIL_SCALE_MM
        features = functional.pixel_unshuffle(4 * residuals[:, None], 4).asinh()
        outputs = self.encoder(features.contiguous(memory_format=torch.channels_last))
        corrections_mm = MAX_CORRECTION_MM * functional.pixel_shuffle(outputs, 2).float().tanh()
        with torch.autocast(offsets_mm.device.type, enabled=False):
            return self.resampler.fade_fields(linear + corrections_mm), corrections_mm

    def _decode_fields(self, fields: Images, one_hot: Tensor) -> RadialMaps:
        with torch.autocast(fields.device.type, enabled=False):
            linear = self.resampler.upsample_fields(fields)
        detail = (extract_detail(fields) / _DETAIL_SCALE_MM).asinh()
        features = functional.pixel_unshuffle(
            torch.cat([detail, self.geometry.expand(len(fields), -1, -1, -1)], dim=1), 2
        )
        hidden = self.stem(features.contiguous(memory_format=torch.channels_last))
        hidden = hidden + (one_hot @ self.position_embedding)[..., None, None]
        for block in self.blocks:
            hidden = hidden + block(functional.silu(hidden))
        residuals = functional.pixel_shuffle(self.head(hidden), 4)[:, 0].float()
        return linear + _DETAIL_SCALE_MM * residuals * (self.loss_weights > 0)  # Where trained.


class GridSettings(AutoencoderSettings):
    """The `grid` block."""

    translator_blocks: ClassVar = {"ddib": "unet", "age": "unet", "cyclegan": None}

    width: int = Field(32, ge=8, multiple_of=8)
    depth: PositiveInt = 2
    noise_mm: NonNegativeFloat = 0.01
    training: TrainingSettings = TrainingSettings(
        steps=1400, batch=8, learning_rate=0.008, validate_every=200, patience=3
    )

    def build_network(self) -> Autoencoder:
        return GridAutoencoder(width=self.width, depth=self.depth, noise_mm=self.noise_mm)

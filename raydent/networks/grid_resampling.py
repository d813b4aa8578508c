"""The fixed linear maps between a fine radial map and the field of `GridAutoencoder`."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from raydent.geometry.radial_map import FINE_GRID_SIZE, GRID_SIZE, UPSAMPLING_MATRIX
from raydent.networks.layers import project_to_map
from raydent.networks.tensor_types import Images, Points, RadialMaps
from raydent.teeth.template import Template, apply_smoothstep

MARGIN_CELLS = 2  # Around the template's region. Interpolation at its border reads them.
_FADE_CELLS = 8  # Beyond the margin, the extrapolated field falls to zero over this distance.
_EXTRAPOLATION_BLUR_CELLS = 1.5


class GridResampler(nn.Module):
    """Resamples offsets from a template, in mm along its normal. Call it with autocast disabled.

    Upsampling is bicubic spline interpolation, and downsampling is its least-squares inverse.
    """

    upsampling: Tensor  # (FINE_GRID_SIZE, GRID_SIZE), applied along each axis.
    downsampling: Tensor
    blurring: Tensor
    template_radii: Tensor  # These two are on the fine grid.
    ray_cosines: Tensor
    chart_scales: Tensor
    source_indices: Tensor  # For each fine cell, the nearest one within the margin.
    sharp_weights: Tensor  # These two blend the field with its blurred copy beyond the margin.
    blurred_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        identity = np.eye(GRID_SIZE)
        for name, matrix in {
            "upsampling": UPSAMPLING_MATRIX,
            "downsampling": np.linalg.pinv(UPSAMPLING_MATRIX),
            "blurring": ndimage.gaussian_filter1d(identity, _EXTRAPOLATION_BLUR_CELLS, axis=0),
        }.items():
            self.register_buffer(name, torch.tensor(matrix).float().contiguous())
        self.register_buffer("template_radii", torch.zeros(FINE_GRID_SIZE, FINE_GRID_SIZE))
        self.register_buffer("ray_cosines", torch.ones(FINE_GRID_SIZE, FINE_GRID_SIZE))
        self.register_buffer("chart_scales", torch.ones(3))
        self.register_buffer("source_indices", torch.arange(FINE_GRID_SIZE**2))
        self.register_buffer("sharp_weights", torch.ones(GRID_SIZE, GRID_SIZE))
        self.register_buffer("blurred_weights", torch.zeros(GRID_SIZE, GRID_SIZE))

    def set_template(self, template: Template) -> None:
        """Measure offsets from `template`, and ignore the cells beyond its region's margin."""
        distance_cells = ndimage.distance_transform_edt(~template.region_mask) - MARGIN_CELLS
        nearest_indices = ndimage.distance_transform_edt(
            (distance_cells > 0).repeat(2, axis=0).repeat(2, axis=1),
            return_distances=False,
            return_indices=True,
        )
        fade = apply_smoothstep(1 - distance_cells / _FADE_CELLS)
        blur_fraction = apply_smoothstep(distance_cells / 2)
        for name, values in {
            "template_radii": template.fine_radii,
            "ray_cosines": template.fine_ray_cosines,
            "chart_scales": np.array(template.chart.scales),
            "source_indices": np.ravel_multi_index(nearest_indices, (FINE_GRID_SIZE,) * 2).ravel(),
            "sharp_weights": fade * (1 - blur_fraction),
            "blurred_weights": fade * blur_fraction,
        }.items():
            self.get_buffer(name).copy_(torch.from_numpy(values))

    def compute_offsets(self, fine_radii: RadialMaps) -> RadialMaps:
        """Return the offsets of `fine_radii`. Cells beyond the margin copy the nearest within."""
        offsets_mm = (fine_radii - self.template_radii) * self.ray_cosines
        return offsets_mm.flatten(1).index_select(1, self.source_indices).view_as(offsets_mm)

    def compute_radii(self, offsets_mm: RadialMaps) -> RadialMaps:
        """Invert `compute_offsets`, within the margin."""
        return self.template_radii + offsets_mm / self.ray_cosines

    def project_points(self, points: Points, fine_radii: RadialMaps) -> Points:
        """Move each of `points` along its ray, onto the surface of `fine_radii`."""
        # The coordinates are 1 at the center of the last coarse cell, not at its outer edge.
        coordinates = project_to_map(points / self.chart_scales) * (1 - 1 / GRID_SIZE)
        radii = functional.grid_sample(
            fine_radii[:, None],
            coordinates.flip(-1)[:, :, None],
            mode="bilinear",
            padding_mode="border",
            align_corners=False,
        )
        return functional.normalize(points, dim=-1) * radii[:, 0]

    def downsample_offsets(self, offsets_mm: RadialMaps) -> Images:
        """Return the one-channel fields whose upsampling is nearest to `offsets_mm`."""
        return (self.downsampling @ offsets_mm @ self.downsampling.T)[:, None]

    def upsample_fields(self, fields: Images) -> RadialMaps:
        """Interpolate one-channel `fields` on the fine grid."""
        return self.upsampling @ fields[:, 0] @ self.upsampling.T

    def fade_fields(self, fields: Images) -> Images:
        """Return `fields`, blurred and faded to zero beyond the margin."""
        blurred = self.blurring @ fields @ self.blurring.T
        return self.sharp_weights * fields + self.blurred_weights * blurred

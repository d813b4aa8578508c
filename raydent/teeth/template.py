"""A cohort's mean crown: the registration target, and the region that scans are cropped to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from raydent.geometry import radial_map
from raydent.geometry.chart import SPHERICAL_CHART, Chart
from raydent.geometry.surface import BoolArray, FloatArray

POSE_AND_SIZE_BASIS_COUNT = 7
_ARRAY_FIELDS = ("radii", "seen", "modes", "frames")
_MODE_COUNT = 16
_MIN_REGION_COVERAGE = 0.8  # The fraction of each domain's teeth that must cover a region cell.
_TAPER_WIDTH_CELLS = 3
_EDGE_DEPTH_MM = 3.0  # Below this depth, an anterior tooth's upward surface is its cingulum.


def apply_smoothstep(ramp: FloatArray) -> FloatArray:
    """Clip `ramp` to [0, 1] and apply smoothstep, whose slope is zero at both ends."""
    ramp = ramp.clip(0, 1)
    return ramp**2 * (3 - 2 * ramp)


def compute_outline_widths_mm(points: FloatArray) -> FloatArray:
    """Return the minimum and maximum width of an aligned crown's `points` in the xy plane."""
    angles = np.linspace(0, np.pi, 12, endpoint=False)
    projections = np.sort(np.c_[np.cos(angles), np.sin(angles)] @ points[:, :2].T)
    outlier_count = round(0.005 * (len(points) - 1))
    widths = projections[:, -1 - outlier_count] - projections[:, outlier_count]
    return np.array([widths.min(), widths.max()])


@dataclass(frozen=True, eq=False)
class Template:
    """The mean right tooth. Images are on the grid of `chart`, or of `chart.fine` if so named."""

    radii: FloatArray
    seen: FloatArray  # The fraction of teeth that cover each cell, minimized over the domains.
    # (K, GRID_SIZE, GRID_SIZE): PCA modes, in mm along the normal per standard deviation.
    modes: FloatArray
    # The transforms from a trusted input frame, at most one per side; empty if none is trusted.
    frames: FloatArray = field(default_factory=lambda: np.empty((0, 4, 4)))
    chart: Chart = SPHERICAL_CHART
    is_anterior: bool = False  # An incisor or a canine, which has an edge instead of a fossa.

    @classmethod
    def from_radial_maps(
        cls,
        domains: Sequence[FloatArray],
        chart: Chart = SPHERICAL_CHART,
        is_anterior: bool = False,
    ) -> Self:
        """Fit a template to aligned radial maps: one (N, GRID_SIZE, GRID_SIZE) stack per domain."""
        maps = np.concatenate(domains)
        coverage = np.min(
            [np.isfinite(stack).mean(axis=0, dtype=float) for stack in domains], axis=0
        )
        mean = np.nansum(maps, axis=0) / np.maximum(np.isfinite(maps).sum(axis=0), 1)
        mean_template = cls(
            radial_map.fill_missing_cells(np.where(coverage >= 0.3, mean, np.nan)),
            coverage,
            maps[:0],
            chart=chart,
        )
        residuals = (
            np.stack(
                [mean_template.complete_radial_map(radii) - mean_template.radii for radii in maps]
            )
            * mean_template.ray_cosines
        )
        rows = (residuals * np.sqrt(mean_template.area_mm2) * mean_template.support_mask).reshape(
            len(maps), -1
        )
        eigenvectors = np.linalg.eigh(rows @ rows.T)[1][:, ::-1][:, :_MODE_COUNT]
        return cls(
            mean_template.radii,
            coverage,
            np.tensordot(eigenvectors.T, residuals, 1) / np.sqrt(len(maps)),
            chart=chart,
            is_anterior=is_anterior,
        )

    def to_arrays(self) -> dict[str, FloatArray]:
        """Return the fields by name, for serialization."""
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAY_FIELDS}
        return arrays | {
            "scales": np.array(self.chart.scales, float),
            "anterior": np.array([self.is_anterior], float),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, FloatArray]) -> Self:
        """Rebuild a template from the `arrays` of `to_arrays`. Formats 1 and 2 are spherical."""
        chart = Chart(tuple(arrays["scales"].tolist())) if "scales" in arrays else SPHERICAL_CHART
        is_anterior = "anterior" in arrays and bool(arrays["anterior"].any())
        return cls(
            **{name: arrays[name] for name in _ARRAY_FIELDS}, chart=chart, is_anterior=is_anterior
        )

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # Omits the cached properties.
        return type(self), tuple(getattr(self, item.name) for item in fields(self))

    def complete_radial_map(self, radii: FloatArray) -> FloatArray:
        """Fill the NaNs of `radii` by extrapolating its difference from the template."""
        return self.radii + radial_map.fill_missing_cells(
            np.where(self.support_mask, radii - self.radii, np.nan)
        )

    @cached_property
    def support_mask(self) -> BoolArray:
        """The cells that enough teeth cover for the mean to be reliable."""
        return self.seen >= 0.3

    @cached_property
    def region_mask(self) -> BoolArray:
        """The cells that scans are cropped to. It is the same at every age, so it leaks no age."""
        return ndimage.binary_opening(
            ndimage.binary_fill_holes(self.seen >= _MIN_REGION_COVERAGE), iterations=2
        )

    @cached_property
    def taper_weights(self) -> FloatArray:
        """One inside the region, tapering smoothly to zero at its border."""
        return apply_smoothstep(
            (ndimage.distance_transform_edt(self.region_mask) - 0.5) / _TAPER_WIDTH_CELLS
        )

    def extend_past_border(self, images: FloatArray) -> FloatArray:
        """Extrapolate coarse or fine `images` outside the region, tapering smoothly to zero."""
        scale = images.shape[-1] // len(self.radii)
        region = self.region_mask if scale == 1 else self.fine_region_mask
        distance_cells, (rows, columns) = ndimage.distance_transform_edt(
            ~region, return_indices=True
        )
        extrapolated = ndimage.gaussian_filter(images[:, rows, columns], scale, axes=(1, 2))
        taper = apply_smoothstep(1 - distance_cells / (3 * _TAPER_WIDTH_CELLS * scale))
        return np.where(region, images, extrapolated * taper)

    @cached_property
    def points(self) -> FloatArray:
        """The mean surface's point in each cell, in mm."""
        return self.chart.compute_points(self.radii)

    @cached_property
    def axis_distance_mm(self) -> FloatArray:
        """Each point's distance from the z axis; infinite outside `support_mask`."""
        return np.where(
            self.support_mask, np.hypot(self.points[..., 0], self.points[..., 1]), np.inf
        )

    @cached_property
    def normals(self) -> FloatArray:
        """The outward unit normal in each cell."""
        return self.chart.compute_normals(self.radii)

    @cached_property
    def ray_cosines(self) -> FloatArray:
        """The displacement along the normal per unit displacement along the ray."""
        return self.chart.compute_ray_cosines(self.radii)

    @cached_property
    def fine_radii(self) -> FloatArray:
        """`radii` on the fine grid."""
        return radial_map.upsample_images(self.radii)

    @cached_property
    def fine_ray_cosines(self) -> FloatArray:
        """`ray_cosines` on the fine grid."""
        return radial_map.upsample_images(self.ray_cosines).clip(self.ray_cosines.min(), 1)

    @cached_property
    def fine_region_mask(self) -> BoolArray:
        """`region_mask` on the fine grid."""
        return radial_map.upsample_images(self.region_mask.astype(float)) > 0.5

    @cached_property
    def area_mm2(self) -> FloatArray:
        """The surface area of each cell."""
        return self.chart.solid_angles_sr * self.radii**2 / self.ray_cosines

    @cached_property
    def tangent_planes(self) -> FloatArray:
        """Each cell's unit normal and plane offset in mm; zeros outside `support_mask`."""
        offsets = (self.normals * self.points).sum(axis=-1, keepdims=True)
        return np.concatenate([self.normals, offsets], axis=-1) * self.support_mask[..., None]

    @cached_property
    def twist_jacobian(self) -> FloatArray:
        """(GRID_SIZE, GRID_SIZE, 6): the normal displacement per unit of each twist component."""
        return np.concatenate([np.cross(self.points, self.normals), self.normals], axis=-1)

    @cached_property
    def pose_jacobian(self) -> FloatArray:
        """`twist_jacobian`, plus three columns for scaling and shearing the template in xy.

        Without them, a small tooth would tilt toward one of the template's walls.
        """
        (x, y), (nx, ny) = (np.moveaxis(v[..., :2], -1, 0) for v in (self.points, self.normals))
        return np.concatenate(
            [self.twist_jacobian, np.stack([x * nx, y * ny, x * ny + y * nx], -1)], -1
        )

    @cached_property
    def variation_basis(self) -> FloatArray:
        """(GRID_SIZE, GRID_SIZE, K): the normal displacement per standard deviation of each basis.

        The first `POSE_AND_SIZE_BASIS_COUNT` are a 10% change of width and the twist components. A
        2% stretch along each axis follows, and then `modes`.
        """
        stretches = self.normals * self.points
        width = 0.1 * stretches[..., :2].sum(axis=-1)
        return np.dstack([width, self.twist_jacobian, 0.02 * stretches, *self.modes])

    @cached_property
    def outline_widths_mm(self) -> FloatArray:
        """The minimum and maximum width of the mean crown in the xy plane."""
        return compute_outline_widths_mm(self.points[self.support_mask])

    @cached_property
    def occlusal_mask(self) -> BoolArray:
        """The cells whose normal is within 60 degrees of +z, with holes filled. No cingulum."""
        is_upward = self.normals[..., 2] > 0.5
        if self.is_anterior:
            heights_mm = self.points[..., 2]
            is_upward &= heights_mm > heights_mm[self.support_mask].max() - _EDGE_DEPTH_MM
        return ndimage.binary_fill_holes(is_upward)

    @cached_property
    def signature_mask(self) -> BoolArray:
        """The cells that identify a tooth: the occlusal surface, or all of an anterior crown."""
        return self.region_mask & ((self.normals[..., 2] > 0.5) | self.is_anterior)

    def compute_wear_exposure(self, radii: FloatArray) -> FloatArray:
        """Return the exposure of `radii` to wear: 1 on cusps, 0.25 in the fossa, 0 on walls."""
        height = radii * self.chart.ray_directions[..., 2]
        floor, top = (
            np.quantile(height[self.axis_distance_mm < 2.5], 0.05),
            height[self.support_mask].max(),
        )
        floor = top - _EDGE_DEPTH_MM if self.is_anterior else floor
        relative_height = (0.25 + 0.75 * (height - floor) / max(top - floor, 0.5)).clip(0)
        exposure = relative_height * self.normals[..., 2].clip(0) ** 0.75 * self.support_mask
        return exposure / exposure.max()

    @cached_property
    def registration_weights(self) -> FloatArray:
        """Each cell's weight in registration: high where wear is low, on the walls and fossa.

        Uniform weights would shift a worn tooth upward until its net wear was zero.
        """
        return (
            self.area_mm2
            * self.region_mask
            / (self.compute_wear_exposure(self.radii) ** 2 + 0.25**2)
        )

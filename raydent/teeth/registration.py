"""Register two scans of one tooth on the surfaces that did not change.

Wear is deepest on the cusps and decays with no sharp boundary. A fit that only rejects outliers
treats faint wear as unchanged surface, which biases the worn tooth upward. So a point is also
downweighted by the change in its neighborhood, more strongly the more occlusal its normal.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from raydent.geometry import radial_map, rigid_transform
from raydent.geometry.chart import Chart
from raydent.geometry.radial_map import GRID_SIZE
from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.teeth.template import Template

# The grid is rotated between casts, so that its rays sample different points of the scans.
_GRID_ROTATIONS = [
    rigid_transform.from_twist(np.array([0, 0, angle, 0, 0, 0])) for angle in (0, 0.4, 0.8, 1.2)
]
_WALL_HEIGHT_QUANTILE = 0.35  # The lowest fraction of the rays, which are the initial inliers.
_ANTERIOR_WALL_HEIGHT_QUANTILE = 0.7  # An incisor's or a canine's walls are most of its crown.
_NEIGHBORHOOD_SIGMA_CELLS = 2  # About 0.6 mm.
_MIN_RAY_COUNT = 500
_NO_OVERLAP_DISTANCE_MM = 10.0  # Sentinel distance for scans that do not overlap.
_MIN_RESIDUAL_SCALE_MM = 3e-4


@dataclass(frozen=True)
class RegistrationResult:
    """The transform from the moving scan to the fixed scan, and the quality of the fit."""

    transform: FloatArray
    residual_mm: float  # Weighted RMS distance over the inliers.
    unchanged_fraction: float  # Of the rays, those with residuals similar to the inliers'.
    uncertainty_mm: float  # The standard error of the later scan's height.


@dataclass(frozen=True)
class _RayResiduals:
    """The distance between two surfaces along many rays, and its Jacobian for a twist."""

    raw: FloatArray  # (N, 7): the distance in mm, then its derivative for each twist component.
    smoothed: FloatArray  # Spatially filtered, so that noise is not mistaken for change.
    points: FloatArray
    is_steep: FloatArray  # 1 where both scans have a wall rather than a facet or a base, else 0.
    wall_quantile: float

    @classmethod
    def from_surfaces(
        cls, fixed: Surface, moving: Surface, template: Template, rotation_count: int
    ) -> Self:
        casts = [
            _compute_ray_residuals(fixed, moving, template.chart, rotation)
            for rotation in _GRID_ROTATIONS[:rotation_count]
        ]
        raw, smoothed, points, is_steep = map(np.concatenate, zip(*casts, strict=True))
        quantile = _ANTERIOR_WALL_HEIGHT_QUANTILE if template.is_anterior else _WALL_HEIGHT_QUANTILE
        return cls(raw, smoothed, points, is_steep, quantile)

    def compute_wall_weights(self) -> FloatArray:
        return self.is_steep * (
            self.points[:, 2] <= np.quantile(self.points[:, 2], self.wall_quantile)
        )

    def compute_pseudoinverse(self, weights: FloatArray) -> FloatArray:
        """Return the (6, N) matrix that maps ray distances to the weighted least-squares twist."""
        weighted = self.raw[:, 1:].T * weights
        return -np.linalg.solve(weighted @ self.raw[:, 1:] + 1e-3 * np.eye(6), weighted)


def register_walls(
    fixed: Surface, moving: Surface, transform: FloatArray, template: Template
) -> tuple[FloatArray, FloatArray]:
    """Register the side walls of `moving` to `fixed`, starting from a coarse `transform`.

    `template` gives the chart and the kind of tooth.
    Return the refined transform, and the distances between the walls in mm.
    """
    for step in range(15):
        residuals = _RayResiduals.from_surfaces(
            fixed, rigid_transform.transform_surface(transform, moving), template, 1
        )
        if (
            len(residuals.raw) < _MIN_RAY_COUNT
            or residuals.compute_wall_weights().sum() < _MIN_RAY_COUNT / 4
        ):
            return transform, np.array([_NO_OVERLAP_DISTANCE_MM])
        scale_mm = _estimate_residual_scale(
            residuals.smoothed[:, 0], wall_weights := residuals.compute_wall_weights()
        )
        # The occlusal surface constrains the height until the walls are close enough to do so.
        weights = (wall_weights + 0.5 ** (2 * step)) * _compute_robust_weights(
            residuals.smoothed[:, 0], scale_mm
        )
        twist = residuals.compute_pseudoinverse(weights) @ residuals.raw[:, 0]
        transform = rigid_transform.from_twist(twist) @ transform
        if step > 1 and np.abs(residuals.raw[:, 1:] @ twist).max() < 0.2 * scale_mm + 0.002:
            break
    return transform, np.abs(residuals.smoothed[wall_weights > 0, 0])


def refine_registration(
    fixed: Surface, moving: Surface, transform: FloatArray, template: Template
) -> RegistrationResult:
    """Refine a `transform` from `register_walls`. `fixed` must be an upright, centered crown."""
    for _ in range(3):
        residuals = _RayResiduals.from_surfaces(
            fixed,
            rigid_transform.transform_surface(transform, moving),
            template,
            len(_GRID_ROTATIONS),
        )
        cells = np.ravel_multi_index(
            tuple(np.rint(template.chart.project_points(residuals.points)[:2]).astype(int)),
            template.radii.shape,
            "clip",
        )
        exposure = residuals.raw[:, 6].clip(0) ** 2 / _sum_neighborhoods(np.ones(len(cells)), cells)
        weights, twist = residuals.compute_wall_weights(), np.zeros(6)
        for _ in range(8):
            remaining_mm = residuals.smoothed @ np.r_[1, twist]
            scale_mm = _estimate_residual_scale(remaining_mm, weights)
            change_penalty = exposure * _sum_neighborhoods((remaining_mm / scale_mm) ** 2, cells)
            weights = _compute_robust_weights(remaining_mm, scale_mm) / (1 + change_penalty)
            twist = residuals.compute_pseudoinverse(weights) @ residuals.raw[:, 0]
        transform = rigid_transform.from_twist(twist) @ transform
    errors = residuals.raw @ np.r_[1, twist]
    # Scanner errors are correlated over 1 to 2 mm, so each patch of that size counts once.
    patches = np.unique(np.floor(residuals.points / 1.5) @ [1, 100, 10_000], return_inverse=True)[1]
    return RegistrationResult(
        transform,
        residual_mm=float(np.sqrt(np.average(errors**2, weights=weights))),
        unchanged_fraction=float((_compute_robust_weights(remaining_mm, scale_mm) > 0.25).mean()),
        uncertainty_mm=float(
            np.linalg.norm(
                np.bincount(patches, residuals.compute_pseudoinverse(weights)[5] * errors)
            )
        ),
    )


def _compute_ray_residuals(
    fixed: Surface, moving: Surface, chart: Chart, rotation: FloatArray
) -> tuple[FloatArray, ...]:
    before, after = (
        chart.compute_radial_map(rigid_transform.transform_surface(rotation, mesh))
        for mesh in (fixed, moving)
    )
    # A scan's boundary curves into the gum or the adjacent tooth.
    is_valid = ndimage.binary_erosion(np.isfinite(before + after))
    normals, after_normals = (
        chart.compute_normals(ndimage.gaussian_filter(radial_map.fill_missing_cells(radii), 0.7))
        for radii in (before, after)
    )
    is_steep = np.maximum(np.abs(normals), np.abs(after_normals))[..., 2] < 0.7
    ray_cosines = (normals * chart.ray_directions).sum(axis=-1)
    points, normals = (
        chart.ray_directions * before[..., None] @ rotation[:3, :3],
        normals @ rotation[:3, :3],
    )
    columns = [(after - before) * ray_cosines, np.cross(points, normals), normals, is_valid]
    raw = np.where(is_valid[..., None], np.dstack(columns), 0)
    smoothed = ndimage.gaussian_filter(raw, (1.2, 1.2, 0))[is_valid]
    return (
        raw[is_valid, :-1],
        smoothed[:, :-1] / smoothed[:, -1:],
        points[is_valid],
        is_steep[is_valid] * 1.0,
    )


def _estimate_residual_scale(residuals_mm: FloatArray, weights: FloatArray) -> float:
    median_mm = np.quantile(np.abs(residuals_mm), 0.5, weights=weights, method="inverted_cdf")
    return max(float(median_mm), _MIN_RESIDUAL_SCALE_MM)


def _compute_robust_weights(residuals_mm: FloatArray, scale_mm: float) -> FloatArray:
    """Return Geman-McClure weights: near 1 at `scale_mm`, and near 0 for far larger residuals."""
    return (1 + (residuals_mm / (6 * scale_mm)) ** 2) ** -2


def _sum_neighborhoods(values: FloatArray, cells: IndexArray) -> FloatArray:
    image = np.bincount(cells, values, GRID_SIZE**2).reshape(GRID_SIZE, GRID_SIZE)
    return ndimage.gaussian_filter(image, _NEIGHBORHOOD_SIGMA_CELLS).ravel()[cells]

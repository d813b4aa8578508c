"""Registration without an initial pose: multi-start point-to-plane ICP against a radial map.

It uses only points, so it works for meshes and point clouds, open or closed, with any winding.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from raydent.geometry import rigid_transform
from raydent.geometry.radial_map import GRID_SIZE, project_point
from raydent.geometry.rigid_transform import from_twist
from raydent.geometry.surface import FloatArray
from raydent.geometry.vectors import Vector, cross, dot, get_vector
from raydent.teeth.template import Template

SAMPLE_POINT_COUNT = 256
_SPHERICAL_TOP_MM = 5.6  # Approximate z of the cusps of a crown on the spherical chart.
_YAW_COUNT = 12
_OUTSIDE_TEMPLATE_COST = 0.6  # The cost of a point in a cell whose plane is zero.


class _Target(NamedTuple):
    """The template, in the form that the kernels read."""

    planes: FloatArray  # (cells, 4): a unit normal and an offset, or zeros outside the template.
    inverse_scales: Vector  # Of the chart.


def _make_axis_twists(count: int) -> FloatArray:
    """Return `count` twists that rotate evenly distributed directions to +z."""
    polar = np.arccos(1 - (2 * np.arange(count) + 1) / count)
    azimuth = np.arange(count) * np.pi * (3 - 5**0.5)
    x, y, zero = polar * np.sin(azimuth), -polar * np.cos(azimuth), np.zeros(count)
    return np.c_[x, y, zero, zero, zero, zero]


_AXIS_TWISTS = _make_axis_twists(40)


@njit(cache=True, fastmath=True)
def _center_crown(points: FloatArray, transform: FloatArray, top_mm: float) -> None:
    """Set the translation of `transform` to center the crown above the origin, ignoring roots."""
    rotated = points @ np.ascontiguousarray(transform[:3, :3].T)
    top = np.sort(rotated[:, 2])[-1 - len(points) // 32]
    crown = rotated[rotated[:, 2] > top - 4.5]
    transform[0, 3], transform[1, 3] = -crown[:, 0].mean(), -crown[:, 1].mean()
    transform[2, 3] = top_mm - top


@njit(cache=True, error_model="numpy", fastmath=True)
def _linearize_residuals(
    points: FloatArray,
    transform: FloatArray,
    target: _Target,
    dilation_mm: float,
    scratch: FloatArray,
    equations: FloatArray,
) -> float:
    """Return the cost of `transform`, from 0 to 1, and write the weighted linearized `equations`.

    Arrays have one column per point. The lookup is a separate loop, so that the others vectorize.
    """
    count, rotation = (
        points.shape[1],
        (get_vector(transform, 0), get_vector(transform, 1), get_vector(transform, 2)),
    )
    x0, y0, z0 = transform[0, 3], transform[1, 3], transform[2, 3]
    planes, (sx, sy, sz) = target
    xs, ys, zs, cells = scratch[0], scratch[1], scratch[2], scratch[3]
    for k in range(count):
        p = points[0, k], points[1, k], points[2, k]
        xs[k], ys[k], zs[k] = (
            dot(rotation[0], p) + x0,
            dot(rotation[1], p) + y0,
            dot(rotation[2], p) + z0,
        )
    for k in range(count):
        u, v, _ = project_point(xs[k] * sx, ys[k] * sy, zs[k] * sz)
        cells[k] = _round_to_cell(u) * GRID_SIZE + _round_to_cell(v)
    for k in range(count):
        cell = min(np.uint64(cells[k]), np.uint64(GRID_SIZE * GRID_SIZE - 1))  # Bounds NaN too.
        for component in range(4):
            equations[3 + component, k] = planes[cell, component]
    cost = 0.0
    for k in range(count):
        point, normal = (xs[k], ys[k], zs[k]), (equations[3, k], equations[4, k], equations[5, k])
        residual = dot(normal, point) - equations[6, k] * (1 + dilation_mm * 0.2)
        cost += (
            residual * residual / (residual * residual + 0.3)
            if dot(normal, normal)
            else _OUTSIDE_TEMPLATE_COST
        )
        equations[7, k] = -residual
    for k in range(count):
        equations[0, k], equations[1, k], equations[2, k] = cross(
            (xs[k], ys[k], zs[k]), (equations[3, k], equations[4, k], equations[5, k])
        )
    for k in range(count):
        equations[6, k] *= -0.2
        cells[k] = 1 / np.sqrt(1 + equations[7, k] ** 2)
    for row in range(8):
        for k in range(count):
            equations[row, k] *= cells[k]
    return cost / count


@njit(inline="always")
def _round_to_cell(coordinate: float) -> float:
    return np.floor(min(max(coordinate + 0.5, 0.0), GRID_SIZE - 1.0))


@njit(cache=True, error_model="numpy", fastmath=True)
def _solve_update(equations: FloatArray, dilation_mm: float) -> FloatArray:
    """Solve `equations` for seven values: a twist, then the increment of `dilation_mm`."""
    normal_matrix, count = equations @ equations.T, equations.shape[1]
    for a in range(7):  # Damping fixes the parameters that the points do not constrain.
        normal_matrix[a, a] += (0.003 if 3 <= a < 6 else 0.03) * count
    normal_matrix[6, 7] -= 0.03 * count * dilation_mm
    for a in range(7):  # Gauss-Jordan: a call to LAPACK costs more than the solve.
        for b in range(7):
            factor = 0.0 if b == a else normal_matrix[b, a] / normal_matrix[a, a]
            for k in range(8):
                normal_matrix[b, k] -= factor * normal_matrix[a, k]
    return np.array([normal_matrix[a, 7] / normal_matrix[a, a] for a in range(7)])


@njit(cache=True, nogil=True)
def _optimize_transforms(
    points: FloatArray, transforms: FloatArray, target: _Target, step_count: int
) -> FloatArray:
    """Optimize `transforms` in place and return their costs.

    The template, never the tooth, may dilate or shrink, so that size does not count as fit error.
    """
    columns = points.T.copy()
    scratch, equations = np.empty((4, len(points))), np.empty((8, len(points)))
    costs = np.empty(len(transforms))
    for index in range(len(transforms)):
        dilation_mm = 0.0
        for step in range(step_count + 1):
            costs[index] = _linearize_residuals(
                columns, transforms[index], target, dilation_mm, scratch, equations
            )
            if step < step_count:
                update = _solve_update(equations, dilation_mm)
                transforms[index] = from_twist(update) @ transforms[index]
                dilation_mm += update[6]
    return costs


@njit(cache=True, nogil=True)
def _make_upright_transforms(points: FloatArray, axes: FloatArray, top_mm: float) -> FloatArray:
    transforms = np.empty((len(axes), 4, 4))
    for i in range(len(axes)):
        transforms[i] = from_twist(axes[i])
        _center_crown(points, transforms[i], top_mm)
    return transforms


def _select_best_transforms(
    points: FloatArray, transforms: FloatArray, target: _Target, step_count: int, count: int
) -> FloatArray:
    """Optimize `transforms`, and return up to `count` with distinct rotations, best first."""
    transforms = np.ascontiguousarray(transforms.reshape(-1, 4, 4))
    ranked = transforms[
        np.argsort(_optimize_transforms(points, transforms, target, step_count), kind="stable")
    ]
    rotations = ranked[:, :3, :3].reshape(-1, 9)
    is_duplicate = np.tril(rotations @ rotations.T > 1 + 2 * np.cos(0.25), -1).any(axis=1)
    return ranked[~is_duplicate][:count]


def find_initial_transforms(
    points: FloatArray,
    template: Template,
    mirrored: tuple[bool, ...],
    max_candidates: int = 3,
    max_cost_ratio: float = 100,
) -> FloatArray:
    """Return up to `max_candidates` transforms for each handedness in `mirrored`, best first.

    Those that cost more than `max_cost_ratio` times the best are dropped.

    `points` is a uniform sample of the scan.
    """
    sx, sy, sz = (1 / scale for scale in template.chart.scales)
    target = _Target(template.tangent_planes.reshape(-1, 4), (sx, sy, sz))
    top_mm = (
        float(template.points[template.support_mask, 2].max()) - 0.3
        if template.chart.is_stretched
        else _SPHERICAL_TOP_MM
    )
    centroid = points.mean(axis=0)
    points = points - centroid
    yaw_rotations = np.array(
        [
            from_twist(np.array([0, 0, 2 * np.pi * k / _YAW_COUNT, 0, 0, 0]))
            for k in range(_YAW_COUNT)
        ]
    )
    # A crown is roughly axisymmetric, so a few yaw angles suffice to find the occlusal axis.
    upright = _select_best_transforms(
        points[:96],
        yaw_rotations[:4:3, None] @ _make_upright_transforms(points, _AXIS_TWISTS, top_mm),
        target,
        3,
        12,
    )
    occlusal_axes = upright[:, 2, :3]
    upright = upright[~np.tril(occlusal_axes @ occlusal_axes.T > 0.9, -1).any(axis=1)][:3]
    candidates = []
    for is_mirrored in mirrored:
        initial = yaw_rotations[:, None] @ (
            rigid_transform.X_REFLECTION @ upright if is_mirrored else upright
        )
        coarse = _select_best_transforms(points[:96], initial, target, 4, 2 * max_candidates + 2)
        candidates.append(_select_best_transforms(points, coarse, target, 5, max_candidates))
    transforms = np.concatenate(candidates)
    costs = _optimize_transforms(points, transforms, target, 0)
    return transforms[
        np.argsort(costs)[: (costs <= costs.min() * max_cost_ratio).sum()]
    ] @ rigid_transform.make_translation(-centroid)

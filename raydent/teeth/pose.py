"""Align a scan to the template by rotation, translation and reflection, never by scaling."""

from dataclasses import dataclass, field, replace

import numpy as np

from raydent import blas_threads
from raydent.geometry import rigid_transform
from raydent.geometry.chart import Chart
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.teeth import global_registration, scan_validation
from raydent.teeth.debris import find_debris_points, remove_debris
from raydent.teeth.fdi import Side
from raydent.teeth.template import Template

_MAX_CANDIDATE_COST_RATIO = 1.5  # Candidates that cost more, relative to the best, are not refined.


@dataclass(frozen=True)
class Pose:
    """The result of aligning one tooth to a template."""

    transform: FloatArray  # From the scanner's frame to the template's. Reflects a left tooth.
    radii: FloatArray  # The aligned tooth's radial map, NaN where the scan has no surface.
    faces: IndexArray  # The scan's faces without its debris, or a point cloud's triangulation.
    fit: scan_validation.FitMetrics
    debris_indices: IndexArray = field(default_factory=lambda: np.empty(0, int))  # Of a cloud.

    @property
    def side(self) -> Side:
        """The patient's side: "left" if `transform` is a reflection."""
        return "left" if rigid_transform.is_reflection(self.transform) else "right"


@blas_threads.limit_blas_threads()
def find_pose(
    scan: Surface, template: Template, side: Side | None = None, require_same_kind: bool = True
) -> Pose:
    """Align `scan` to `template`, and infer its side if `side` is None.

    Raises `ScanError` unless `scan` is one tooth in mm. `require_same_kind=False` widens the
    tolerances, for a template of another tooth type.
    """
    if scan.is_cloud and (is_debris := find_debris_points(scan.vertices)).any():
        tooth = Surface(scan.vertices[~is_debris], scan.faces)
        pose = find_pose(tooth, template, side, require_same_kind)
        faces = np.flatnonzero(~is_debris)[pose.faces]
        return replace(pose, faces=faces, debris_indices=np.flatnonzero(is_debris))
    scan = remove_debris(scan)
    points = sample_surface_points(
        scan, global_registration.SAMPLE_POINT_COUNT, np.random.default_rng(0)
    )
    scan_validation.check_size(points)
    reflection_options = (side == "left",) if side else (False, True)
    initial_transforms = global_registration.find_initial_transforms(
        points,
        template,
        reflection_options,
        max_cost_ratio=_MAX_CANDIDATE_COST_RATIO,
    )
    mesh = _ensure_mesh(scan, initial_transforms[0], template.chart)
    best_transform = _select_best_transform(mesh, template, list(initial_transforms))
    if scan.is_cloud and np.abs(best_transform[2] - initial_transforms[0][2])[:3].max() > 0.3:
        mesh = _ensure_mesh(scan, best_transform, template.chart)
    transform = _find_trusted_frame(best_transform, template, points)
    if transform is None:
        transform = refine_pose(mesh, template, best_transform)
    radii = _compute_aligned_radii(mesh, transform, template.chart)
    fit = scan_validation.measure_fit(radii, template)
    scan_validation.check_fit(
        fit, radii, rigid_transform.transform_points(transform, points), template, require_same_kind
    )
    return Pose(transform, radii, mesh.faces, fit)


@blas_threads.limit_blas_threads()
def update_pose(moved: Surface, pose: Pose, template: Template) -> Pose:
    """Refine `pose` for `moved`: the same scan after a small displacement of its vertices."""
    mesh = Surface(moved.vertices, pose.faces)
    is_trusted_frame = any(np.array_equal(frame, pose.transform) for frame in template.frames)
    transform = pose.transform if is_trusted_frame else refine_pose(mesh, template, pose.transform)
    return replace(
        pose, transform=transform, radii=_compute_aligned_radii(mesh, transform, template.chart)
    )


def refine_pose(
    mesh: Surface, template: Template, transform: FloatArray, max_steps: int = 12
) -> FloatArray:
    """Refine `transform` by at most `max_steps` Gauss-Newton steps.

    Residuals are on the radial map's cells, so the result is independent of the scan's meshing.
    """
    for _ in range(max_steps):
        twist = _solve_twist(_compute_aligned_radii(mesh, transform, template.chart), template)
        transform = rigid_transform.from_twist(twist) @ transform
        if np.abs(twist * [5, 5, 5, 1, 1, 1]).max() < 1e-3:
            break
    return transform


def _compute_aligned_radii(mesh: Surface, transform: FloatArray, chart: Chart) -> FloatArray:
    return chart.compute_radial_map(rigid_transform.transform_surface(transform, mesh))


def _solve_twist(radii: FloatArray, template: Template) -> FloatArray:
    """Return one Gauss-Newton step of a robust point-to-plane fit."""
    is_valid = np.isfinite(radii) & template.region_mask
    residuals = ((radii - template.radii) * template.ray_cosines)[is_valid]
    jacobian = template.pose_jacobian[is_valid]
    weighted = jacobian.T * (
        template.registration_weights[is_valid] / np.sqrt(1 + (residuals / 0.7) ** 2)
    )
    return np.linalg.solve(
        weighted @ jacobian + 0.1 * np.eye(len(weighted)), -weighted @ residuals
    )[:6]


def _select_best_transform(
    mesh: Surface, template: Template, candidates: list[FloatArray]
) -> FloatArray:
    """Break near-ties on converged poses, which are independent of the scan's initial frame."""
    for max_steps, max_cost_ratio in ((1, 1.25), (12, 1)):
        if len(candidates) > 1:
            candidates = [
                refine_pose(mesh, template, candidate, max_steps) for candidate in candidates
            ]
            costs = [
                scan_validation.measure_fit(
                    _compute_aligned_radii(mesh, candidate, template.chart), template
                ).pose_cost
                for candidate in candidates
            ]
            candidates = [
                candidate
                for candidate, cost in zip(candidates, costs, strict=True)
                if cost <= max_cost_ratio * min(costs)
            ]
    return candidates[0]


def _ensure_mesh(scan: Surface, transform: FloatArray, chart: Chart) -> Surface:
    if not scan.is_cloud:
        return scan
    return Surface(
        scan.vertices,
        chart.triangulate_cloud(rigid_transform.transform_points(transform, scan.vertices)),
    )


def _find_trusted_frame(
    estimate: FloatArray, template: Template, points: FloatArray
) -> FloatArray | None:
    """Return the frame of `template` that is within 2.5 mm of `estimate` on average, if any."""
    for frame in template.frames:
        distances_mm = np.linalg.norm(
            rigid_transform.transform_points(frame, points)
            - rigid_transform.transform_points(estimate, points),
            axis=1,
        )
        if distances_mm.mean() < 2.5:
            return frame
    return None

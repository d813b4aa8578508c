"""Turn a displacement of a crown's radial map into the scan's new vertices, and measure it."""

from dataclasses import dataclass, replace

import numpy as np

from raydent.geometry import adjacency, rigid_transform
from raydent.geometry.chart import Chart
from raydent.geometry.face_repair import SlidingConstraint, repair_faces
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth import coarse_displacement, crown_layers
from raydent.teeth.crown import Crown
from raydent.teeth.displacement import ChangeMetrics, measure_change, repeat_cells
from raydent.teeth.fine_displacement import TargetSurface, limit_displacement
from raydent.teeth.holes import bridge_holes, find_holes
from raydent.teeth.pose import Pose
from raydent.teeth.template import Template


@dataclass(frozen=True)
class Deformation:
    """A scan's new vertices, in its own order and frame, and the change that they make."""

    vertices: FloatArray
    change_mm: FloatArray  # Each vertex's displacement along the normal. Loss is negative.
    change: ChangeMetrics


def deform_scan(
    scan: Surface, pose: Pose, crown: Crown, template: Template, displacement_mm: FloatArray
) -> Deformation:
    """Apply `displacement_mm`, a change of the coarse or the fine map of `crown`, to `scan`.

    No face newly flips or intersects another. Debris and unused vertices do not move. The change
    includes the scan's holes.
    """
    is_coarse = len(displacement_mm) == len(crown.radii)
    deform = _deform_by_coarse_map if is_coarse else _deform_by_fine_map
    return deform(scan, pose, crown, template, displacement_mm)


def taper_deformation(
    deformation: Deformation, scan: Surface, pose: Pose, template: Template, weights: FloatArray
) -> Deformation:
    """Scale each vertex's displacement by `weights`, repair the faces, and measure again."""
    offsets = weights[:, None] * (deformation.vertices - scan.vertices)
    vertices = repair_faces(scan, scan.vertices + offsets)
    radii = _cast_radial_map(vertices, pose, template.chart)
    before, after = bridge_holes(pose.radii, template), bridge_holes(radii, template)
    return Deformation(
        vertices, weights * deformation.change_mm, measure_change(before, after, template)
    )


def _deform_by_coarse_map(
    scan: Surface, pose: Pose, crown: Crown, template: Template, displacement_mm: FloatArray
) -> Deformation:
    vertices, change_mm = coarse_displacement.displace_vertices(
        scan.vertices, pose.transform, crown.radii, displacement_mm, template
    )
    vertices = _constrain_vertices(scan, pose, vertices)
    return Deformation(
        vertices,
        np.where((vertices != scan.vertices).any(axis=1), change_mm, 0),
        _measure_displacement(pose, crown.radii, displacement_mm, template),
    )


def _deform_by_fine_map(
    scan: Surface, pose: Pose, crown: Crown, template: Template, displacement_mm: FloatArray
) -> Deformation:
    radii, is_inner = crown.fine_radii, None
    if not scan.is_cloud:
        mesh = rigid_transform.transform_surface(pose.transform, Surface(scan.vertices, pose.faces))
        is_inner = crown_layers.find_inner_vertices(mesh, template.chart.fine)
        displacement_mm = limit_displacement(displacement_mm, radii, mesh, is_inner, template)
    target = TargetSurface(template, pose.transform, radii, displacement_mm)
    displaced, sliding = target.displace_vertices(scan.vertices, is_inner)
    vertices = _constrain_vertices(scan, pose, displaced, sliding)
    if (vertices != displaced).any():
        # Measure only as much of the displacement as the repair has left.
        repaired_radii, displaced_radii = (
            _cast_radial_map(points, pose, template.chart.fine) for points in (vertices, displaced)
        )
        remaining_mm = displacement_mm + np.nan_to_num(repaired_radii - displaced_radii)
        displacement_mm = remaining_mm.clip(displacement_mm.clip(max=0), displacement_mm.clip(0))
        target = replace(target, displacement_mm=displacement_mm)
    return Deformation(
        vertices,
        np.where((vertices != scan.vertices).any(axis=1), target.compute_changes_mm(vertices), 0),
        _measure_displacement(pose, radii, displacement_mm, template),
    )


def _constrain_vertices(
    scan: Surface, pose: Pose, vertices: FloatArray, sliding: SlidingConstraint | None = None
) -> FloatArray:
    """Restore the debris and unused vertices of `scan` in `vertices`, and repair its faces."""
    if scan.is_cloud:
        vertices[pose.debris_indices] = scan.vertices[pose.debris_indices]
        return vertices
    is_on_tooth = adjacency.find_used_vertices(pose.faces, len(vertices))
    return repair_faces(scan, np.where(is_on_tooth[:, None], vertices, scan.vertices), sliding)


def _cast_radial_map(vertices: FloatArray, pose: Pose, chart: Chart) -> FloatArray:
    mesh = Surface(vertices, pose.faces)
    return chart.compute_radial_map(rigid_transform.transform_surface(pose.transform, mesh))


def _measure_displacement(
    pose: Pose, radii: FloatArray, displacement_mm: FloatArray, template: Template
) -> ChangeMetrics:
    is_measured = repeat_cells(np.isfinite(pose.radii) | find_holes(pose.radii), len(radii))
    before = np.where(is_measured, radii, np.nan)
    return measure_change(before, before + displacement_mm, template)

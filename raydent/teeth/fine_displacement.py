"""Move a scan's vertices to a target surface: its fine radial map plus a displacement.

Where the surface moves far, the vertices are put on the target itself, so detail finer than the map
goes with the removed surface. Elsewhere they keep their offset from the map.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from raydent.geometry import adjacency, rigid_transform
from raydent.geometry.face_repair import SlidingConstraint
from raydent.geometry.surface import BoolArray, FloatArray, Surface
from raydent.teeth import crown_layers
from raydent.teeth.displacement import compute_detail_removal_weights, repeat_cells
from raydent.teeth.template import Template

_MIN_WALL_THICKNESS_MM = 0.1  # Along the ray, between the outer surface and the base or interior.
_MIN_SLIDING_WEIGHT = 0.5


@dataclass(frozen=True)
class TargetSurface:
    """A scan's fine map `radii` in the frame `transform`, and its `displacement_mm`."""

    template: Template
    transform: FloatArray
    radii: FloatArray
    displacement_mm: FloatArray

    def project_points(self, points: FloatArray) -> FloatArray:
        """Move `points`, in the scanner's frame, along their rays onto the target surface."""
        aligned = rigid_transform.transform_points(self.transform, points)
        projections = self.template.chart.fine.project_points(aligned)
        target_radii = _interpolate_linearly(self.radii + self.displacement_mm, projections)
        radial_mm = np.where(target_radii > 0, target_radii - projections[2], 0)
        return self._move_radially(points, aligned, radial_mm)

    def displace_vertices(
        self, vertices: FloatArray, is_inner: BoolArray | None
    ) -> tuple[FloatArray, SlidingConstraint]:
        """Return the moved `vertices`, and the constraint for those that are on the target.

        The mask `is_inner` does not move. If it is None, depth alone identifies the inner layers.
        """
        chart = self.template.chart.fine
        aligned = rigid_transform.transform_points(self.transform, vertices)
        projections = chart.project_points(aligned)
        # Outside the template's support, `radii` is extrapolated and is not the scan's surface.
        support = _interpolate_linearly(
            repeat_cells(self.template.support_mask, chart.size) * 1.0, projections
        )
        depths_mm = _interpolate_linearly(self.radii, projections) - projections[2]
        cell_weights = compute_detail_removal_weights(
            self.displacement_mm * self.template.fine_ray_cosines
        )
        # Dilated, because a step such as an attachment's side lies between two rays.
        removal_weights = support * _interpolate_linearly(
            ndimage.maximum_filter(cell_weights, 3), projections
        )
        layer_weights = crown_layers.compute_depth_weights(depths_mm)
        if is_inner is not None:
            layer_weights = np.maximum(layer_weights, support) * ~is_inner
        radial_mm = layer_weights * (
            _interpolate_linearly(self.displacement_mm, projections) + removal_weights * depths_mm
        )
        is_sliding = layer_weights * removal_weights > _MIN_SLIDING_WEIGHT
        sliding = SlidingConstraint(is_sliding, self.project_points)
        return self._move_radially(vertices, aligned, radial_mm), sliding

    def compute_changes_mm(self, points: FloatArray) -> FloatArray:
        """Return the displacement along the normal in the direction of each of `points`."""
        chart, target_radii = self.template.chart.fine, self.radii + self.displacement_mm
        ray_cosines = np.minimum(*map(chart.compute_ray_cosines, (self.radii, target_radii)))
        aligned = rigid_transform.transform_points(self.transform, points)
        return chart.interpolate_at_points(self.displacement_mm * ray_cosines, aligned)

    def _move_radially(
        self, points: FloatArray, aligned: FloatArray, radial_mm: FloatArray
    ) -> FloatArray:
        radii = np.sqrt(np.einsum("ij,ij->i", aligned, aligned))
        offsets = aligned * (radial_mm / np.maximum(radii, 1e-9))[:, None]
        return points + offsets @ self.transform[:3, :3]


def limit_displacement(
    displacement_mm: FloatArray,
    radii: FloatArray,
    mesh: Surface,
    is_inner: BoolArray,
    template: Template,
) -> FloatArray:
    """Clip `displacement_mm` to keep `radii` outside the part `is_inner` of aligned `mesh`."""
    inner_faces = mesh.faces[~adjacency.find_incident_faces(mesh.faces, ~is_inner)]
    if len(inner_faces) == 0:
        return displacement_mm
    inner_radii = template.chart.fine.compute_radial_map(Surface(mesh.vertices, inner_faces))
    return np.fmax(displacement_mm, np.minimum(inner_radii + _MIN_WALL_THICKNESS_MM - radii, 0))


def _interpolate_linearly(image: FloatArray, projections: FloatArray) -> FloatArray:
    return ndimage.map_coordinates(image, projections[:2], order=1)

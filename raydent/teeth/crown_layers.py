"""Separate a crown's outer surface from its base or interior, which lie on the same rays."""

import numpy as np
from scipy import ndimage

from raydent.geometry import adjacency
from raydent.geometry.chart import Chart
from raydent.geometry.sampling import compute_face_areas
from raydent.geometry.surface import BoolArray, FloatArray, Surface

_MIN_OCCLUDED_DEPTH_MM = 0.15  # Above the interpolation error of a fine map on a smooth surface.
# An undercut is nearly parallel to the rays. A base or an interior surrounds the origin.
_MAX_UNDERCUT_SOLID_ANGLE_SR = 1.5


def compute_depth_weights(depths_mm: FloatArray) -> FloatArray:
    """Return 1 down to `depths_mm` of 1 below the outer surface, falling to 0 at 1.5.

    This separates the layers approximately, without connectivity.
    """
    return (3 - 2 * depths_mm).clip(0, 1)


def find_inner_vertices(mesh: Surface, chart: Chart) -> BoolArray:
    """Return the mask of the vertices on the base or interior of the aligned `mesh`.

    Those are occluded along the rays of `chart`. So is an undercut, such as the side of a fissure
    or an attachment, but it is small and the outer surface surrounds it.
    """
    welded, welded_indices = adjacency.weld_mesh(mesh)
    projections = chart.project_points(welded.vertices)
    outer_radii = np.nan_to_num(chart.compute_radial_map(welded))
    depths_mm = ndimage.map_coordinates(outer_radii, projections[:2], order=1) - projections[2]
    is_occluded = depths_mm > _MIN_OCCLUDED_DEPTH_MM
    if not is_occluded.any():
        return is_occluded[welded_indices]
    faces = welded.faces[adjacency.find_incident_faces(welded.faces, is_occluded)]
    labels = adjacency.label_components(faces, is_occluded)
    face_labels = np.where(is_occluded[faces], labels[faces], 0).max(axis=1)
    directions = welded.vertices / np.maximum(projections[2], 1e-9)[:, None]
    solid_angles_sr = compute_face_areas(Surface(directions, faces))
    is_inner = np.bincount(face_labels, solid_angles_sr, len(labels)) > _MAX_UNDERCUT_SOLID_ANGLE_SR

    def find_vertices_outside(mask: BoolArray) -> BoolArray:
        return ndimage.map_coordinates(mask * 1.0, projections[:2], order=1) < 0.99

    # Where the two layers meet, at the silhouette, depth cannot separate them.
    is_on_margin = is_inner.any() and find_vertices_outside(ndimage.binary_erosion(outer_radii > 0))
    # Most of a base can lie beyond the chart, so any component that reaches there is one.
    is_beyond_chart = adjacency.find_incident_faces(faces, find_vertices_outside(chart.disk_mask))
    is_inner[face_labels[is_beyond_chart]] = True
    return (is_occluded & is_inner[labels] | is_on_margin)[welded_indices]

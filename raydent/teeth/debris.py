"""Find debris: small parts of a scan that are not connected to the tooth."""

import numpy as np

from raydent.geometry import adjacency
from raydent.geometry.sampling import compute_face_areas
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.weld import weld_vertices

# Relative to the area of the largest component. The interior of a hollow crown is far larger.
_MAX_COMPONENT_FRACTION = 0.1
_MAX_TOTAL_FRACTION = 0.3  # A mesh with more in small components is a tooth in fragments.
_VOXEL_SIZE_MM = 0.35
_MAX_VOXEL_COUNT = 50_000  # Over four times the surface of a tooth with its roots.
_NEIGHBOR_COUNT = 6
_MIN_GAP_MM = 0.4


def remove_debris(scan: Surface) -> Surface:
    """Return `scan` without the faces of its debris. All vertices keep their indices."""
    if scan.is_cloud:
        return scan
    mesh = adjacency.weld_mesh(scan)[0]
    vertex_labels = adjacency.label_components(mesh.faces, np.ones(len(mesh.vertices), bool))
    labels = vertex_labels[mesh.faces[:, 0]]
    if (labels == labels[0]).all():
        return scan
    return Surface(
        scan.vertices, scan.faces[~_find_small_components(labels, compute_face_areas(scan))]
    )


def find_debris_points(points: FloatArray) -> BoolArray:
    """Return the mask of the cloud's `points` that are in small clusters apart from the tooth."""
    from scipy.spatial import KDTree

    # One point per voxel, so that the time is bounded and a count is proportional to an area.
    voxels, voxel_indices = weld_vertices(np.floor(points / _VOXEL_SIZE_MM))
    if not _NEIGHBOR_COUNT < len(voxels) < _MAX_VOXEL_COUNT:
        return np.zeros(len(points), bool)
    samples = np.empty_like(voxels)
    samples[voxel_indices] = points
    neighbor_indices = KDTree(samples).query(samples, _NEIGHBOR_COUNT + 1)[1]
    labels = adjacency.label_components(neighbor_indices, np.ones(len(samples), bool))
    is_debris = _find_small_components(labels, np.ones(len(samples)))
    if is_debris.any():  # Uneven sampling can also isolate a cluster on the tooth's surface.
        gaps_mm = KDTree(samples[~is_debris]).query(samples[is_debris])[0]
        is_debris &= ~np.isin(labels, labels[is_debris][gaps_mm < _MIN_GAP_MM])
    return is_debris[voxel_indices]


def _find_small_components(labels: IndexArray, areas: FloatArray) -> BoolArray:
    component_areas = np.bincount(labels, areas)
    is_small = component_areas < _MAX_COMPONENT_FRACTION * component_areas.max()
    is_fragmented = component_areas[is_small].sum() > _MAX_TOTAL_FRACTION * component_areas.max()
    return is_small[labels] & ~is_fragmented

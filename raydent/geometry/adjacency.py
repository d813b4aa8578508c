"""Operations on the vertex neighborhoods of a welded mesh.

They work on the faces directly: building SciPy's sparse graph takes longer than any of them.
"""

import numpy as np
from numba import njit

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.weld import weld_vertices

SEAM_TOLERANCE_MM = 1e-4  # Some exporters round each copy of a vertex differently.
_MAX_SEAM_COPIES = 8  # More copies of a vertex are merged transitively.


def weld_mesh(mesh: Surface) -> tuple[Surface, IndexArray]:
    """Merge the coincident vertices of `mesh`. Also return each original vertex's new index.

    Boundary vertices are also merged across seams, which leaves some vertices unused.
    """
    from scipy.spatial import KDTree

    points, welded_indices = weld_vertices(mesh.vertices)
    faces = welded_indices[mesh.faces]
    boundary_indices = np.flatnonzero(find_boundary_vertices(faces, len(points)))
    boundary_points = points[boundary_indices]
    distances_mm, ranks = KDTree(boundary_points).query(
        boundary_points, _MAX_SEAM_COPIES, distance_upper_bound=SEAM_TOLERANCE_MM
    )
    if np.isinf(distances_mm[:, 1]).all():
        return Surface(points, faces), welded_indices
    copies = boundary_indices[np.where(np.isfinite(distances_mm), ranks, ranks[:, :1])]
    labels = label_components(copies, np.ones(len(points), bool))
    welded_indices = labels[welded_indices]
    return Surface(points, welded_indices[mesh.faces]), welded_indices


def find_incident_faces(faces: IndexArray, is_selected: BoolArray) -> BoolArray:
    """Return the mask of the `faces` that have a vertex in the mask `is_selected`."""
    return is_selected[faces[:, 0]] | is_selected[faces[:, 1]] | is_selected[faces[:, 2]]


def find_used_vertices(faces: IndexArray, vertex_count: int) -> BoolArray:
    """Return the mask of the vertices that `faces` references."""
    is_used = np.zeros(vertex_count, bool)
    is_used[faces] = True
    return is_used


def dilate_vertices(faces: IndexArray, is_selected: BoolArray, ring_count: int) -> BoolArray:
    """Return the mask of the vertices within `ring_count` edges of the mask `is_selected`."""
    for _ in range(ring_count):
        incident_faces = faces[find_incident_faces(faces, is_selected)]
        is_selected = is_selected | find_used_vertices(incident_faces, len(is_selected))
    return is_selected


@njit(cache=True, nogil=True)
def find_boundary_vertices(faces: IndexArray, vertex_count: int) -> BoolArray:
    """Return the mask of the vertices on an open boundary, for any winding of `faces`."""
    # An interior vertex has each neighbor in two faces, so the indices cancel.
    checksums = np.zeros(vertex_count, np.int64)
    for face in range(len(faces)):
        for corner in range(3):
            checksums[faces[face, corner]] ^= faces[face, corner - 1] ^ faces[face, corner - 2]
    return checksums != 0


@njit(cache=True, nogil=True)
def label_components(faces: IndexArray, is_selected: BoolArray) -> IndexArray:
    """Label each vertex with its component's lowest index, joining only vertices `is_selected`.

    `faces` may have any number of columns.
    """
    parents = np.arange(len(is_selected))
    for face in range(len(faces)):
        root = -1
        for corner in range(faces.shape[1]):
            vertex = faces[face, corner]
            if not is_selected[vertex]:
                continue
            while parents[vertex] != vertex:
                parents[vertex] = parents[parents[vertex]]
                vertex = parents[vertex]
            if root >= 0:
                parents[max(root, vertex)] = min(root, vertex)
            root = vertex if root < 0 else min(root, vertex)
    for vertex in range(len(parents)):
        parents[vertex] = parents[parents[vertex]]
    return parents


def smooth_vertex_values(
    values: FloatArray, faces: IndexArray, is_selected: BoolArray, iteration_count: int
) -> FloatArray:
    """Return the (N, 3) `values` after Laplacian smoothing of the rows in `is_selected`."""
    incident_faces = faces[find_incident_faces(faces, is_selected)]
    return _smooth_values(values.copy(), incident_faces, is_selected, iteration_count)


@njit(cache=True, nogil=True)
def _smooth_values(
    values: FloatArray, faces: IndexArray, is_selected: BoolArray, iteration_count: int
) -> FloatArray:
    indices = np.flatnonzero(is_selected)
    sums = np.zeros((len(values), 4))  # The last column counts the terms.
    for _ in range(iteration_count):
        for face in range(len(faces)):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            for axis in range(4):
                total = values[a, axis] + values[b, axis] + values[c, axis] if axis < 3 else 3.0
                sums[a, axis] += total
                sums[b, axis] += total
                sums[c, axis] += total
        for vertex in indices:
            if sums[vertex, 3] > 0:
                for axis in range(3):
                    values[vertex, axis] = sums[vertex, axis] / sums[vertex, 3]
            sums[vertex] = 0
    return values

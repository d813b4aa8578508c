"""Cast a grid of rays from the origin at a mesh, culling triangles by projected bounding box."""

import numpy as np
from numba import njit

from raydent.errors import ScanError
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.geometry.vectors import Vector, cross, dot, get_vector

_MIN_RAY_Z = -0.15  # Lower bound on the z component of the unit rays.
_MAX_TESTS_PER_RAY = 5000  # Mean number of bounding boxes per ray. A crown has about three.


def find_outermost_intersections(
    points: FloatArray, faces: IndexArray, projections: FloatArray, rays: FloatArray
) -> FloatArray:
    """Return the distance to each ray's outermost intersection with `faces`, or zero for a miss.

    `projections` is (3, N): the grid row, column and radius of each of `points`. Raises `ScanError`
    if the mean number of triangles to test per ray exceeds `_MAX_TESTS_PER_RAY`.
    """
    face_indices, boxes, test_count = _compute_bounding_boxes(points, faces, projections, len(rays))
    if test_count > _MAX_TESTS_PER_RAY * len(rays) ** 2:
        raise ScanError("has self-intersecting faces: their vertex indices may be scrambled")
    return _cast_rays(points, faces, face_indices, boxes, rays)


@njit(cache=True, nogil=True, fastmath=True)
def _compute_bounding_boxes(
    points: FloatArray, faces: IndexArray, projections: FloatArray, grid_size: int
) -> tuple[IndexArray, IndexArray, int]:
    """Return the faces whose bounding boxes contain a ray, those boxes, and their total ray count.

    Most faces of a fine mesh contain none, but unpredictably, so the loop is branchless.
    """
    face_indices, boxes = np.empty(len(faces), np.uint32), np.empty((len(faces), 4), np.uint8)
    is_in_range = points[:, 2] > _MIN_RAY_Z * projections[2]
    count = test_count = 0
    for face in range(len(faces)):
        a, b, c = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
        u, v = (
            (projections[0, a], projections[0, b], projections[0, c]),
            (projections[1, a], projections[1, b], projections[1, c]),
        )
        # Straight edges project to curves, which deviate by about their squared length.
        margin = 0.01 + (max(u) - min(u) + max(v) - min(v)) ** 2 * 0.01
        top, bottom = _compute_index_range(min(u) - margin, max(u) + margin, grid_size)
        left, right = _compute_index_range(min(v) - margin, max(v) + margin, grid_size)
        ray_count = (
            (bottom - top) * (right - left) * (is_in_range[a] | is_in_range[b] | is_in_range[c])
        )
        slot = np.uint64(count)
        face_indices[slot] = face
        boxes[slot, 0], boxes[slot, 1], boxes[slot, 2], boxes[slot, 3] = top, bottom, left, right
        count += ray_count > 0
        test_count += ray_count
    return face_indices[:count], boxes[:count], test_count


@njit(inline="always")
def _compute_index_range(low: float, high: float, grid_size: int) -> tuple[int, int]:
    """Return the start and stop of the integers in (`low`, `high`], clipped to the grid."""
    return min(max(int(low + 1), 0), grid_size), min(max(int(high + 1), 0), grid_size)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
def _cast_rays(
    points: FloatArray,
    faces: IndexArray,
    face_indices: IndexArray,
    boxes: IndexArray,
    rays: FloatArray,
) -> FloatArray:
    radii = np.zeros(rays.shape[:2])
    for slot, face in enumerate(face_indices):
        a, b, c = (
            get_vector(points, faces[face, 0]),
            get_vector(points, faces[face, 1]),
            get_vector(points, faces[face, 2]),
        )
        edge_normals = cross(b, c), cross(c, a), cross(a, b)
        volume = dot(a, edge_normals[0])
        for i in range(np.uint64(boxes[slot, 0]), np.uint64(boxes[slot, 1])):
            for j in range(np.uint64(boxes[slot, 2]), np.uint64(boxes[slot, 3])):
                ray = rays[i, j, 0], rays[i, j, 1], rays[i, j, 2]
                radii[i, j] = max(radii[i, j], _intersect_triangle(edge_normals, volume, ray))
    return radii


@njit(inline="always")
def _intersect_triangle(
    edge_normals: tuple[Vector, Vector, Vector], volume: float, ray: Vector
) -> float:
    """Return the distance along `ray` to the triangle, for either winding; zero for a miss."""
    wa, wb, wc = dot(ray, edge_normals[0]), dot(ray, edge_normals[1]), dot(ray, edge_normals[2])
    scale = 1 / (wa + wb + wc)
    is_inside = (abs(scale) < 1e14) & (min(wa * scale, wb * scale, wc * scale) >= -1e-7)
    return volume * scale if is_inside else 0.0

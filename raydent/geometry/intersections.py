"""Find the pairs of intersecting faces of a welded mesh."""

from itertools import permutations

import numpy as np
from numba import njit

from raydent.geometry.adjacency import SEAM_TOLERANCE_MM, find_boundary_vertices
from raydent.geometry.distance import compute_triangle_distance
from raydent.geometry.spatial_hash import find_overlapping_boxes
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.vectors import Vector, cross, dot, get_face, get_vector, subtract_vectors

# Shallower penetrations are rounding errors: float32 resolves 4e-6 mm at 50 mm from the origin.
_TOLERANCE_MM = 5e-6
_MIN_FOLD_COSINE = 0.9  # Faces that share an edge are folded below a dihedral angle of 26 degrees.


def find_intersecting_pairs(
    mesh: Surface, is_query: BoolArray, include_folds: bool = False
) -> IndexArray:
    """Return the (K, 2) pairs of intersecting faces that include a face of the mask `is_query`.

    If `include_folds`, also return the pairs that share an edge and are folded onto each other.
    """
    if not is_query.any():
        return np.empty((0, 2), np.int32)
    candidates = find_overlapping_boxes(mesh, is_query)
    return candidates[compute_intersection_mask(mesh, candidates, include_folds)]


def compute_intersection_mask(
    mesh: Surface, pairs: IndexArray, include_folds: bool = False
) -> BoolArray:
    """Return whether each of the (K, 2) face `pairs` intersects, or folds if `include_folds`."""
    return _test_pairs(mesh.vertices, mesh.faces, pairs, include_folds)


def compute_seam_mask(mesh: Surface, pairs: IndexArray) -> BoolArray:
    """Return whether each of the face `pairs` touches at a T-junction.

    Any deformation opens or overlaps such a seam slightly, so the pair counts as intersecting.
    """
    is_on_boundary = find_boundary_vertices(mesh.faces, len(mesh.vertices))
    is_seam = np.zeros(len(pairs), bool)
    for faces, other_faces in permutations(mesh.faces[pairs.T]):
        is_unshared = (faces[:, :, None] != other_faces[:, None]).all(axis=2)
        for row, corner in np.argwhere(is_on_boundary[faces] & is_unshared):
            point, triangle = mesh.vertices[faces[row, corner]], mesh.vertices[other_faces[row]]
            is_seam[row] |= compute_triangle_distance(tuple(point), triangle) < SEAM_TOLERANCE_MM
    return is_seam


@njit(cache=True, nogil=True, fastmath=True)
def _test_pairs(
    points: FloatArray, faces: IndexArray, pairs: IndexArray, include_folds: bool
) -> BoolArray:
    is_intersecting = np.zeros(len(pairs), np.bool_)
    for row in range(len(pairs)):
        first, second = get_face(faces, pairs[row, 0]), get_face(faces, pairs[row, 1])
        first_mask, second_mask = _find_shared(first, second), _find_shared(second, first)
        shared_count = (first_mask & 1) + (first_mask >> 1 & 1) + (first_mask >> 2)
        if shared_count == 3 or (shared_count == 2 and not include_folds):
            continue
        a, b, c = _rotate_corners(points, first, first_mask)
        p, q, r = _rotate_corners(points, second, second_mask)
        if shared_count == 2:
            is_intersecting[row] = _is_folded(b, c, a, p)
        elif shared_count == 1:  # Only an edge opposite the shared vertex can penetrate.
            is_intersecting[row] = _is_penetrating(b, c, p, q, r) or _is_penetrating(q, r, a, b, c)
        else:
            is_intersecting[row] = _has_penetrating_edge(a, b, c, p, q, r) or _has_penetrating_edge(
                p, q, r, a, b, c
            )
    return is_intersecting


@njit(inline="always")
def _find_shared(face: tuple[int, int, int], other: tuple[int, int, int]) -> int:
    """Return the bit mask of the corners of `face` that are also vertices of `other`."""
    mask = 0
    for corner in range(3):
        index = face[corner]
        mask |= ((index == other[0]) | (index == other[1]) | (index == other[2])) << corner
    return mask


@njit(cache=True)
def _rotate_corners(
    points: FloatArray, face: tuple[int, int, int], shared_mask: int
) -> tuple[Vector, Vector, Vector]:
    """Return the corners of `face`, starting with the only shared or the only unshared one."""
    start = (0, 0, 1, 2, 2, 1, 0, 0)[shared_mask]
    return (
        get_vector(points, face[start]),
        get_vector(points, face[(1, 2, 0)[start]]),
        get_vector(points, face[(2, 0, 1)[start]]),
    )


@njit(inline="always")
def _is_folded(start: Vector, stop: Vector, apex: Vector, other_apex: Vector) -> bool:
    edge = subtract_vectors(stop, start)
    normal = cross(edge, subtract_vectors(apex, start))
    other = cross(edge, subtract_vectors(other_apex, start))
    return dot(normal, other) > _MIN_FOLD_COSINE * np.sqrt(dot(normal, normal) * dot(other, other))


@njit(cache=True, fastmath=True)
def _has_penetrating_edge(a: Vector, b: Vector, c: Vector, p: Vector, q: Vector, r: Vector) -> bool:
    """Return whether an edge of the triangle (`a`, `b`, `c`) penetrates (`p`, `q`, `r`)."""
    return (
        _is_penetrating(a, b, p, q, r)
        or _is_penetrating(b, c, p, q, r)
        or _is_penetrating(c, a, p, q, r)
    )


@njit(cache=True, fastmath=True)
def _is_penetrating(start: Vector, stop: Vector, a: Vector, b: Vector, c: Vector) -> bool:
    """Return whether a segment passes through the triangle's interior (Möller and Trumbore)."""
    ab, ac = subtract_vectors(b, a), subtract_vectors(c, a)
    offset, direction = subtract_vectors(start, a), subtract_vectors(stop, start)
    normal = cross(ab, ac)
    height, descent = dot(offset, normal), -dot(direction, normal)
    if height * (descent - height) <= 0:  # Both ends are on one side.
        return False
    sign, moment = np.copysign(1.0, descent), cross(offset, direction)
    u, v = sign * dot(ac, moment), -sign * dot(ab, moment)
    depth = min(sign * height, sign * (descent - height))
    margin = 1e-6 * abs(descent)
    return (min(u, v, abs(descent) - u - v) > margin) & (
        depth**2 > _TOLERANCE_MM**2 * dot(normal, normal)
    )

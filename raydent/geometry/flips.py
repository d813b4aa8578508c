"""Find and correct the faces whose normal a deformation has turned by 90 degrees or more."""

import numpy as np
from numba import njit

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray
from raydent.geometry.vectors import Vector, cross, dot, get_corners, scale_vector, subtract_vectors

_DEGENERATE_HEIGHT_MM = 1e-9  # A thinner face has no orientation.
_SAFE_HEIGHT_MM = 1e-4  # A face of this height keeps its orientation when it is saved as float32.
_CORRECTED_AREA_FRACTION = 0.05  # Turns a corrected face back to about 87 degrees.
_MAX_ITERATIONS = 50


@njit(cache=True, nogil=True)
def find_flipped_faces(before: FloatArray, after: FloatArray, faces: IndexArray) -> BoolArray:
    """Return the mask of the `faces` that flip, or nearly, from the points `before` to `after`."""
    is_flipped = np.zeros(len(faces), np.bool_)
    for face in range(len(faces)):
        normal, _, min_area = _compute_reference(before, faces, face)
        is_flipped[face] = dot(normal, _compute_area_vector(after, faces, face)) < min_area
    return is_flipped


@njit(cache=True, nogil=True)
def correct_flipped_faces(
    before: FloatArray, after: FloatArray, faces: IndexArray, is_movable: BoolArray
) -> None:
    """Move the vertices `is_movable` of `after`, in place and minimally, to unflip `faces`.

    Each flipped face is projected onto the constraint that its area along its original normal is
    positive (Müller et al. 2007, position-based dynamics). Conflicting constraints may remain.
    """
    for _ in range(_MAX_ITERATIONS):
        is_converged = True
        for face in range(len(faces)):
            normal, original_area, min_area = _compute_reference(before, faces, face)
            area_vector = _compute_area_vector(after, faces, face)
            area = dot(normal, area_vector)
            if area >= min_area:
                continue
            is_converged = False
            a, b, c = get_corners(after, faces, face)
            edges = subtract_vectors(c, b), subtract_vectors(a, c), subtract_vectors(b, a)
            # The area's gradient for a corner is half the opposite edge, turned about `normal`.
            gradients = cross(normal, edges[0]), cross(normal, edges[1]), cross(normal, edges[2])
            squared_norm = 0.0
            for corner in range(3):
                if is_movable[faces[face, corner]]:
                    squared_norm += dot(gradients[corner], gradients[corner]) / 2
            smaller_area = min(original_area, np.sqrt(dot(area_vector, area_vector)))
            target_area = max(_CORRECTED_AREA_FRACTION * smaller_area, 2 * min_area)
            # The second term bounds the step for a collapsed face, whose gradient vanishes.
            step = (target_area - area) / (squared_norm + 0.2 * (target_area - area))
            for corner in range(3):
                for axis in range(3 if is_movable[faces[face, corner]] else 0):
                    after[faces[face, corner], axis] += step * gradients[corner][axis]
        if is_converged:
            return


@njit(cache=True)
def _compute_area_vector(points: FloatArray, faces: IndexArray, face: int) -> Vector:
    a, b, c = get_corners(points, faces, face)
    return scale_vector(cross(subtract_vectors(b, a), subtract_vectors(c, a)), 0.5)


@njit(cache=True)
def _compute_reference(
    points: FloatArray, faces: IndexArray, face: int
) -> tuple[Vector, float, float]:
    """Return the face's unit normal, its area, and the least area along it that is not a flip."""
    a, b, c = get_corners(points, faces, face)
    ab, ac = subtract_vectors(b, a), subtract_vectors(c, a)
    area_vector = _compute_area_vector(points, faces, face)
    area, length = np.sqrt(dot(area_vector, area_vector)), np.sqrt(max(dot(ab, ab), dot(ac, ac)))
    if area <= _DEGENERATE_HEIGHT_MM * length:
        return (0.0, 0.0, 0.0), 0.0, 0.0
    return scale_vector(area_vector, 1 / area), area, 0.5 * min(area, _SAFE_HEIGHT_MM * length)

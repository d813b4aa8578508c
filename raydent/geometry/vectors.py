"""3-vectors as tuples, which numba kernels keep in registers."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Vector = tuple[float, float, float]


@njit(inline="always")
def get_vector(points: NDArray, row: int) -> Vector:
    """Return the first three values of `points[row]` as a tuple."""
    index = np.uint64(row)  # Unsigned, so that numba omits the negative-index check.
    return points[index, 0], points[index, 1], points[index, 2]


@njit(inline="always")
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    """Return `a - b`."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@njit(inline="always")
def scale_vector(a: Vector, factor: float) -> Vector:
    """Return `a * factor`."""
    return a[0] * factor, a[1] * factor, a[2] * factor


@njit(inline="always")
def dot(a: Vector, b: Vector) -> float:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit(inline="always")
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product of `a` and `b`."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@njit(inline="always")
def get_face(faces: NDArray, face: int) -> tuple[int, int, int]:
    """Return the vertex indices of the triangle `faces[face]`."""
    index = np.uint64(face)
    return faces[index, 0], faces[index, 1], faces[index, 2]


@njit(inline="always")
def get_corners(points: NDArray, faces: NDArray, face: int) -> tuple[Vector, Vector, Vector]:
    """Return the three `points` of the triangle `faces[face]`."""
    a, b, c = get_face(faces, face)
    return get_vector(points, a), get_vector(points, b), get_vector(points, c)

"""Face areas, edge lengths and uniform sampling of a surface."""

import numpy as np
from numba import njit

from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.geometry.vectors import cross, dot, get_vector, scale_vector, subtract_vectors


def compute_area_vectors(surface: Surface) -> FloatArray:
    """Return each face's normal, scaled by its area in mm²."""
    return _compute_area_vectors_numba(surface.vertices, surface.faces)


def compute_face_areas(surface: Surface) -> FloatArray:
    """Return each face's area in mm²."""
    vectors = compute_area_vectors(surface)
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def compute_max_edge_lengths(surface: Surface) -> FloatArray:
    """Return the length of each face's longest edge in mm."""
    return _compute_max_edge_lengths_numba(surface.vertices, surface.faces)


@njit(cache=True, nogil=True)
def _compute_area_vectors_numba(points: FloatArray, faces: IndexArray) -> FloatArray:
    area_vectors = np.empty((len(faces), 3))
    for k in range(len(faces)):
        a, b, c = (
            get_vector(points, faces[k, 0]),
            get_vector(points, faces[k, 1]),
            get_vector(points, faces[k, 2]),
        )
        area_vectors[k, 0], area_vectors[k, 1], area_vectors[k, 2] = scale_vector(
            cross(subtract_vectors(b, a), subtract_vectors(c, a)), 0.5
        )
    return area_vectors


@njit(cache=True, nogil=True)
def _compute_max_edge_lengths_numba(points: FloatArray, faces: IndexArray) -> FloatArray:
    max_lengths = np.empty(len(faces))
    for k in range(len(faces)):
        a, b, c = (
            get_vector(points, faces[k, 0]),
            get_vector(points, faces[k, 1]),
            get_vector(points, faces[k, 2]),
        )
        ab, bc, ca = subtract_vectors(b, a), subtract_vectors(c, b), subtract_vectors(a, c)
        max_lengths[k] = np.sqrt(max(dot(ab, ab), dot(bc, bc), dot(ca, ca)))
    return max_lengths


def sample_surface_points(surface: Surface, count: int, rng: np.random.Generator) -> FloatArray:
    """Sample `count` independent points, uniformly by area.

    A point cloud is subsampled instead, with replacement only if it has fewer than `count` points.
    """
    if surface.is_cloud:
        vertex_count = len(surface.vertices)
        return surface.vertices[rng.choice(vertex_count, count, replace=vertex_count < count)]
    cumulative_areas = compute_face_areas(surface).cumsum()
    faces = surface.faces[
        np.searchsorted(cumulative_areas, rng.random(count) * cumulative_areas[-1])
    ]
    return np.einsum("nk,nkd->nd", rng.dirichlet([1, 1, 1], count), surface.vertices[faces])

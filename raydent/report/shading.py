"""Normals and splat radii for shading a point cloud, or a mesh with any winding."""

import numpy as np
from scipy.spatial import KDTree

from raydent.geometry.sampling import compute_area_vectors
from raydent.geometry.surface import FloatArray, Surface

_NEIGHBOR_COUNT = 12


def compute_unsigned_normals(surface: Surface) -> FloatArray:
    """Return unit vertex normals of arbitrary sign, and zero for unreferenced vertices."""
    points, faces = surface.vertices, surface.faces
    if surface.is_cloud:
        neighborhoods = points[KDTree(points).query(points, k=_list_neighbor_ranks(points))[1]]
        neighborhoods -= neighborhoods.mean(axis=1, keepdims=True)
        return np.linalg.eigh(neighborhoods.transpose(0, 2, 1) @ neighborhoods)[1][:, :, 0]
    area_vectors = np.repeat(compute_area_vectors(surface), 3, axis=0)
    corners = faces.ravel()
    # Winding may be inconsistent, so each face takes the sign of the largest face at the vertex.
    squared_areas = np.einsum("ij,ij->i", area_vectors, area_vectors)
    max_squared_areas = np.zeros(len(points))
    np.maximum.at(max_squared_areas, corners, squared_areas)
    is_largest = squared_areas == max_squared_areas[corners]
    reference_normals = np.zeros_like(points)
    reference_normals[corners[is_largest]] = area_vectors[is_largest]
    signs = np.sign(np.einsum("ij,ij->i", area_vectors, reference_normals[corners]))
    sums = np.stack(
        [np.bincount(corners, signs * component, len(points)) for component in area_vectors.T],
        axis=1,
    )
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)


def compute_splat_radii(points: FloatArray) -> FloatArray:
    """Return disc radii in mm that cover `points` without gaps, capped for outliers."""
    neighbor_distances_mm = KDTree(points).query(points, k=_list_neighbor_ranks(points)[-1:])[0][
        :, 0
    ]
    return np.clip(
        0.65 * neighbor_distances_mm, 0.02, max(0.02, 1.5 * float(np.median(neighbor_distances_mm)))
    )


def _list_neighbor_ranks(points: FloatArray) -> list[int]:
    return list(range(1, min(_NEIGHBOR_COUNT, len(points)) + 1))

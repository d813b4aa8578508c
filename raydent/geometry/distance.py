"""Point-to-mesh distances. trimesh's proximity query is about 4 times slower on a tooth."""

import numpy as np
from numba import njit

from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.geometry.vectors import Vector, cross, dot, get_vector, scale_vector, subtract_vectors


def compute_surface_distances_mm(points: FloatArray, mesh: Surface) -> FloatArray:
    """Return the exact distance from each of the (N, 3) `points` to the nearest triangle of `mesh`.

    If `mesh` is a point cloud, return the distance to its nearest point.
    """
    from scipy.spatial import KDTree

    points = np.ascontiguousarray(points, dtype=np.float64)
    used_vertices = mesh.vertices if mesh.is_cloud else mesh.vertices[np.unique(mesh.faces)]
    upper_bounds = KDTree(used_vertices).query(points)[0]
    if mesh.is_cloud:
        return upper_bounds
    triangles = mesh.vertices[mesh.faces]
    centroids = triangles.mean(axis=1)
    bounding_radii = np.linalg.norm(triangles - centroids[:, None], axis=2).max(axis=1)
    order = np.argsort(centroids[:, 0])
    return _sweep_triangles(
        points, upper_bounds, triangles[order], centroids[order], bounding_radii[order]
    )


@njit(cache=True, nogil=True, fastmath=True)
def _sweep_triangles(
    points: FloatArray,
    upper_bounds: FloatArray,
    triangles: FloatArray,
    centroids: FloatArray,
    bounding_radii: FloatArray,
) -> FloatArray:
    """Refine `upper_bounds` with the x-sorted triangles whose bounding spheres are within them."""
    xs, max_radius = centroids[:, 0].copy(), bounding_radii.max()
    distances = upper_bounds.copy()
    for i in range(len(points)):
        p = get_vector(points, i)
        span: IndexArray = np.searchsorted(
            xs, p[0] + np.array([-1, 1]) * (distances[i] + max_radius)
        )
        for t in range(span[0], span[1]):
            x, y, z = p[0] - xs[t], p[1] - centroids[t, 1], p[2] - centroids[t, 2]
            if x * x + y * y + z * z < (distances[i] + bounding_radii[t]) ** 2:
                distances[i] = min(distances[i], compute_triangle_distance(p, triangles[t]))
    return distances


@njit(cache=True, fastmath=True)
def compute_triangle_distance(p: Vector, corners: FloatArray) -> float:
    """Return the distance from the point `p` to the triangle with the (3, 3) `corners`."""
    first = get_vector(corners, 0)
    normal = cross(
        subtract_vectors(get_vector(corners, 1), first),
        subtract_vectors(get_vector(corners, 2), first),
    )
    is_inside, squared_distance = dot(normal, normal) > 1e-24, 1e300
    for k in range(3):
        edge, offset = (
            subtract_vectors(get_vector(corners, (k + 1) % 3), get_vector(corners, k)),
            subtract_vectors(p, get_vector(corners, k)),
        )
        is_inside &= dot(cross(edge, offset), normal) >= 0
        edge_fraction = min(max(dot(offset, edge) / (dot(edge, edge) + 1e-30), 0.0), 1.0)
        residual = subtract_vectors(offset, scale_vector(edge, edge_fraction))
        squared_distance = min(squared_distance, dot(residual, residual))
    if is_inside:
        squared_distance = dot(subtract_vectors(p, first), normal) ** 2 / dot(normal, normal)
    return np.sqrt(squared_distance)

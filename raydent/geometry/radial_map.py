"""Radial maps: a star-shaped surface as an image of its radius in each direction.

Directions map to the square [-1, 1]^2 by Lambert's equal-area projection about +z. A radial map
holds one radius per cell of a GRID_SIZE x GRID_SIZE grid on that square, and NaN where a ray has no
intersection. `raydent.geometry.chart.Chart` applies these kernels to teeth.
"""

import numpy as np
from numba import njit
from scipy import ndimage

from raydent.geometry import delaunay
from raydent.geometry.sampling import compute_max_edge_lengths
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.vectors import cross, dot, get_vector, scale_vector, subtract_vectors

GRID_SIZE = 64
FINE_GRID_SIZE = 2 * GRID_SIZE
PROJECTION_HALF_WIDTH = 1.5  # The square's edge lies 97 degrees from +z.
_PIXELS_PER_CELL = 3  # Per axis, for triangulating a point cloud. A pixel is about 0.1 mm.
UPSAMPLING_MATRIX = ndimage.zoom(np.eye(GRID_SIZE), (2, 1), mode="reflect", grid_mode=True)


def compute_ray_directions(coordinates: FloatArray) -> FloatArray:
    """Return (..., 3) unit vectors for (..., 2) grid `coordinates` in [-1, 1]."""
    planar = coordinates * PROJECTION_HALF_WIDTH
    squared_norms = np.minimum((planar**2).sum(axis=-1, keepdims=True), 3.99)
    rays = np.concatenate([planar * np.sqrt(1 - squared_norms / 4), 1 - squared_norms / 2], axis=-1)
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


@njit(cache=True, inline="always", fastmath=True)
def project_point(x: float, y: float, z: float) -> tuple[float, float, float]:
    """Return the point's fractional grid row and column, and its radius."""
    radius = np.sqrt(x * x + y * y + z * z)
    scale = np.sqrt(2 / (radius * (radius + z) + 1e-12)) * (
        (GRID_SIZE - 1) / 2 / PROJECTION_HALF_WIDTH
    )
    # The projection is singular at -z, which maps to a circle far outside the grid.
    is_antipodal = z < -0.99 * radius
    u = -float(GRID_SIZE) if is_antipodal else x * scale + (GRID_SIZE - 1) / 2
    v = -float(GRID_SIZE) if is_antipodal else y * scale + (GRID_SIZE - 1) / 2
    return u, v, radius


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def project_points(points: FloatArray) -> FloatArray:
    """Apply `project_point` to (N, 3) `points`. Return (3, N): rows, columns and radii."""
    projections = np.empty((3, len(points)))
    for i in range(len(points)):
        projections[0, i], projections[1, i], projections[2, i] = project_point(
            points[i, 0], points[i, 1], points[i, 2]
        )
    return projections


def triangulate_projections(points: FloatArray, projections: FloatArray) -> IndexArray:
    """Return (M, 3) faces over the outermost layer of `points`, given their (3, N) projections."""
    u, v, radius = projections
    indices = np.flatnonzero(
        np.hypot(u - (GRID_SIZE - 1) / 2, v - (GRID_SIZE - 1) / 2) < 0.55 * GRID_SIZE
    )
    cell = tuple(np.rint([u[indices], v[indices]]).astype(int).clip(0, GRID_SIZE - 1))
    # The base or interior of a closed crown has much smaller radii than its neighbors in the grid.
    # Outliers have much larger radii, but occupy too few cells to shift the median.
    max_radii = np.zeros((GRID_SIZE, GRID_SIZE))
    np.maximum.at(max_radii, cell, radius[indices])
    outer_radii = ndimage.median_filter(ndimage.maximum_filter(max_radii, 2), 5)
    indices = indices[radius[indices] > outer_radii[cell] - 1.2]
    faces = indices[
        delaunay.triangulate_pixels(
            *np.rint([_PIXELS_PER_CELL * u[indices], _PIXELS_PER_CELL * v[indices]]).astype(int)
        )
    ]
    if len(faces) == 0:
        return faces
    # Delaunay triangles also span concavities of the boundary, with unusually long edges.
    max_edge_lengths = compute_max_edge_lengths(Surface(points, faces))
    return faces[max_edge_lengths < max(4 * float(np.median(max_edge_lengths)), 1.2)]


def fill_missing_cells(image: FloatArray) -> FloatArray:
    """Return `image` with its NaNs replaced by smoothed nearest-neighbor values."""
    is_valid = np.isfinite(image)
    nearest_indices = ndimage.distance_transform_edt(
        ~is_valid, return_distances=False, return_indices=True
    )
    return np.where(is_valid, image, ndimage.gaussian_filter(image[tuple(nearest_indices)], 1.5))


def upsample_images(images: FloatArray) -> FloatArray:
    """Interpolate one image or a stack, without NaNs, to the fine grid by cubic splines."""
    matrix = UPSAMPLING_MATRIX.astype(np.result_type(images, np.float32), copy=False)
    return matrix @ images @ matrix.T


@njit(cache=True, nogil=True, error_model="numpy")
def compute_grid_normals(grid: FloatArray) -> FloatArray:
    """Return the unit normals of the (size, size, 3) points `grid`, by central differences."""
    normals, size = np.empty_like(grid), len(grid)
    for i in range(size):
        for j in range(size):
            row_tangent = subtract_vectors(
                get_vector(grid[:, j], min(i + 1, size - 1)),
                get_vector(grid[:, j], max(i - 1, 0)),
            )
            column_tangent = subtract_vectors(
                get_vector(grid[i], min(j + 1, size - 1)), get_vector(grid[i], max(j - 1, 0))
            )
            normal = cross(row_tangent, column_tangent)
            length = np.sqrt(dot(normal, normal)) + 1e-12
            normals[i, j, 0], normals[i, j, 1], normals[i, j, 2] = scale_vector(normal, 1 / length)
    return normals


def triangulate_grid(grid: FloatArray, region: BoolArray) -> Surface:
    """Triangulate the (size, size, 3) points `grid` inside the mask `region`."""
    index = np.arange(region.size).reshape(region.shape)
    a, b, c, d = index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    used_indices, faces = np.unique(faces[region.ravel()[faces].all(axis=1)], return_inverse=True)
    return Surface(grid.reshape(-1, 3)[used_indices], faces.reshape(-1, 3))


def average_to_coarse_grid(images: FloatArray) -> FloatArray:
    """Return the mean of each coarse cell of one image or a stack, on the coarse or fine grid."""
    factor = images.shape[-1] // GRID_SIZE
    blocks = images.reshape(*images.shape[:-2], GRID_SIZE, factor, GRID_SIZE, factor)
    return blocks.mean(axis=(-3, -1))

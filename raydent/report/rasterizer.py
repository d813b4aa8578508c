"""A z-buffer for triangles."""

import numba
import numpy as np

from raydent.geometry.surface import FloatArray, IndexArray


@numba.njit(cache=True, nogil=True)
def rasterize_triangles(
    points: FloatArray, faces: IndexArray, normals: FloatArray, values: FloatArray, size: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Rasterize a mesh whose `points` are (column, row from the bottom, depth) in pixels.

    Depth increases toward the camera. Returns each pixel's depth (-inf for background), normal and
    value. `normals` may point in or out; those returned face the camera and are not normalized.
    """
    depth_buffer = np.full((size, size), -np.inf, np.float32)
    normal_buffer = np.zeros((3, size, size), np.float32)
    value_buffer = np.zeros((size, size), np.float32)
    for face in range(len(faces)):
        i, j, k = faces[face]
        x, y, z = points[i]
        ux, uy, uz = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
        vx, vy, vz = points[k, 0] - x, points[k, 1] - y, points[k, 2] - z
        area = ux * vy - uy * vx
        if area == 0:
            continue
        tilt_x, tilt_y = (uy * vz - uz * vy) / area, (uz * vx - ux * vz) / area
        si, sj, sk = [
            np.sign(normals[n, 0] * tilt_x + normals[n, 1] * tilt_y + normals[n, 2])
            for n in (i, j, k)
        ]
        for row in range(*_compute_pixel_range(y, uy, vy, size)):
            for column in range(*_compute_pixel_range(x, ux, vx, size)):
                wj = ((column - x) * vy - (row - y) * vx) / area
                wk = ((row - y) * ux - (column - x) * uy) / area
                wi = 1 - wj - wk
                depth = z + wj * uz + wk * vz
                if min(wi, wj, wk) >= -1e-9 and depth > depth_buffer[row, column]:
                    depth_buffer[row, column] = depth
                    value_buffer[row, column] = wi * values[i] + wj * values[j] + wk * values[k]
                    for n in range(3):
                        normal_buffer[n, row, column] = (
                            wi * si * normals[i, n]
                            + wj * sj * normals[j, n]
                            + wk * sk * normals[k, n]
                        )
    return depth_buffer, normal_buffer, value_buffer


@numba.njit(cache=True, nogil=True)
def _compute_pixel_range(
    start: float, first_offset: float, second_offset: float, size: int
) -> tuple[int, int]:
    """Return the pixel range of a triangle on one axis, clipped before it can overflow."""
    low, high = (
        start + min(0.0, first_offset, second_offset),
        start + max(0.0, first_offset, second_offset),
    )
    return int(np.ceil(min(max(low, 0), size))), int(min(max(high + 1, 0), size))

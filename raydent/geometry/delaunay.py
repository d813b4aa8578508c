"""Approximate 2D Delaunay triangulation, as the dual of a rasterized Voronoi diagram.

Qhull's exact triangulation takes longer than the rest of a point cloud's translation.
"""

import numpy as np
from scipy import ndimage

from raydent.geometry.surface import IndexArray


def triangulate_pixels(rows: IndexArray, columns: IndexArray) -> IndexArray:
    """Return (M, 3) Delaunay triangles of the pixels (`rows`, `columns`), without hull slivers.

    If several points have the same pixel, only one is used.
    """
    if len(rows) < 3:
        return np.empty((0, 3), np.int64)
    site_indices = np.full((np.ptp(rows) + 3, np.ptp(columns) + 3), -1, np.int32)
    site_indices[rows - rows.min() + 1, columns - columns.min() + 1] = np.arange(len(rows))
    nearest_pixels = ndimage.distance_transform_edt(
        site_indices < 0, return_distances=False, return_indices=True
    )
    site_indices = site_indices.take(nearest_pixels[0] * site_indices.shape[1] + nearest_pixels[1])
    # Three points form a triangle wherever their Voronoi cells are adjacent.
    a, b, c, d = (
        site_indices[:-1, :-1],
        site_indices[1:, :-1],
        site_indices[1:, 1:],
        site_indices[:-1, 1:],
    )
    face_blocks = []
    for first, second, third in (a, b, c), (a, c, d):
        is_junction = (first != second) & (second != third) & (third != first)
        face_blocks.append(
            np.stack([first[is_junction], second[is_junction], third[is_junction]], axis=1)
        )
    return np.concatenate(face_blocks, dtype=np.int64)

"""Triangulation of polygons and triangle strips, stored as concatenated index lists."""

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.surface import IndexArray, check_element_count


def concatenate_ranges(starts: IndexArray, lengths: IndexArray, step: int = 1) -> IndexArray:
    """Concatenate the ranges of `lengths[i]` integers from `starts[i]`, with stride `step`."""
    output_starts = np.cumsum(lengths) - lengths
    return np.repeat(starts - output_starts * step, lengths) + np.arange(
        0, lengths.sum() * step, step
    )


def triangulate_polygons(corners: IndexArray, sizes: IndexArray) -> IndexArray:
    """Fan-triangulate polygons of `sizes` corners, and return (M, 3) items of `corners`.

    Raises `ScanError` for a size below 3 or too many triangles.
    """
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    if (sizes < 3).any():
        raise ScanError("has a face with fewer than three corners (truncated?)")
    check_element_count(len(corners) - 2 * len(sizes), "faces")
    first_corners = np.cumsum(sizes) - sizes
    second_corners = concatenate_ranges(first_corners + 1, sizes - 2)
    return corners[
        np.stack([np.repeat(first_corners, sizes - 2), second_corners, second_corners + 1], axis=1)
    ]


def get_polygon_indices(sizes: IndexArray) -> IndexArray:
    """Return the polygon index of each triangle that `triangulate_polygons` returns."""
    return np.repeat(np.arange(len(sizes)), sizes - 2)


def triangulate_strips(corners: IndexArray, sizes: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the (M, 3) triangles of strips of `sizes` corners, and each one's strip index.

    The corner -1 restarts a strip. Degenerate triangles, which only join strips, are dropped.
    """
    check_element_count(len(corners) // 2, "faces")  # Allows for restart and join indices.
    corners = corners.astype(np.int64)
    positions = np.arange(len(corners))
    strip_indices = np.repeat(np.arange(len(sizes)), sizes)
    starts = np.where(corners == -1, positions + 1, (np.cumsum(sizes) - sizes)[strip_indices])
    position_in_strip = positions - np.maximum.accumulate(starts)
    last_corners = np.flatnonzero(position_in_strip >= 2)
    faces = np.stack([corners[last_corners - offset] for offset in (2, 1, 0)], axis=1)
    is_odd = position_in_strip[last_corners] % 2 == 1  # Every other triangle is wound backwards.
    faces[is_odd] = faces[is_odd][:, [1, 0, 2]]
    is_nondegenerate = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    return faces[is_nondegenerate], strip_indices[last_corners[is_nondegenerate]]

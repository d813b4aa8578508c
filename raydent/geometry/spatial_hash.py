"""Find the faces of a mesh whose bounding boxes overlap, in linear time, with a hashed grid."""

import numpy as np
from numba import njit

from raydent.errors import ScanError
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.vectors import get_corners

_CELL_SIZE_IN_FACES = 2.0  # Relative to the mean of the bounding boxes' longest sides.
_MAX_CELLS_PER_FACE = 16  # On average. Bounds the memory for a mesh with a few very large faces.
_ALL_FLAGS = 0b1111
# Bounds the time for faces that are crowded into a few cells. A scan needs about 30 per face.
_MAX_TESTS_PER_FACE, _MIN_TEST_LIMIT = 500, 20_000_000


def find_overlapping_boxes(mesh: Surface, is_query: BoolArray) -> IndexArray:
    """Return the pairs of faces whose bounding boxes overlap, with one of them in `is_query`.

    Raises `ScanError` if so many faces are in one cell that the time would be quadratic.
    """
    # The arrays are allocated here, which halves the time that numba takes to compile.
    boxes, face_indices = np.empty((len(is_query), 6)), np.empty(len(is_query), np.int32)
    box_count = _compute_cell_boxes(mesh.vertices, mesh.faces, is_query, boxes, face_indices)
    boxes, face_indices = boxes[:box_count], face_indices[:box_count]
    while (entry_count := int(_count_cells(boxes))) > _MAX_CELLS_PER_FACE * box_count:
        boxes /= 2
    starts = np.zeros(2 ** entry_count.bit_length() + 1, np.int32)
    entries, flags = np.empty(entry_count, np.int32), np.empty(entry_count, np.uint8)
    _sort_into_buckets(boxes, is_query[face_indices], starts, entries, flags)
    bucket_size = np.diff(starts).max()
    buffers = np.empty((6, bucket_size)), np.empty(bucket_size, np.uint8)
    pairs = np.empty((8 * box_count, 2), np.int32)
    entry_faces = face_indices[entries]
    while (count := _list_pairs(boxes, starts, entries, entry_faces, flags, *buffers, pairs)) < 0:
        pairs = np.empty((4 * len(pairs), 2), np.int32)
    return pairs[:count]


@njit(cache=True, nogil=True, fastmath=True)
def _compute_cell_boxes(
    points: FloatArray,
    faces: IndexArray,
    is_query: BoolArray,
    boxes: FloatArray,
    face_indices: IndexArray,
) -> int:
    """Write the faces within the query's bounds, and their boxes in cells. Return their number."""
    low, high, total_size, query_count = [1e300] * 3, [-1e300] * 3, 0.0, 0
    for face in range(len(faces)):
        a, b, c = get_corners(points, faces, face)
        size = 0.0
        for axis in range(3):
            start, stop = min(a[axis], b[axis], c[axis]), max(a[axis], b[axis], c[axis])
            boxes[face, axis], boxes[face, axis + 3] = start, stop
            if is_query[face]:
                low[axis], high[axis] = min(low[axis], start), max(high[axis], stop)
                size = max(size, stop - start)
        total_size += size
        query_count += is_query[face]
    extent = high[0] - low[0] + high[1] - low[1] + high[2] - low[2]
    scale = 1 / max(_CELL_SIZE_IN_FACES * total_size / query_count, 1e-6 * extent, 1e-30)
    count = 0
    for face in range(len(faces)):
        is_inside = True
        for axis in range(3):
            start, stop = max(boxes[face, axis], low[axis]), min(boxes[face, axis + 3], high[axis])
            boxes[count, axis] = (start - low[axis]) * scale
            boxes[count, axis + 3] = (stop - low[axis]) * scale
            is_inside &= start <= stop
        face_indices[count] = face
        count += is_inside
    return count


@njit(cache=True, nogil=True, fastmath=True)
def _count_cells(boxes: FloatArray) -> float:
    total = 0.0
    for index in range(len(boxes)):
        cell_count = 1.0
        for axis in range(3):
            cell_count *= int(boxes[index, axis + 3]) - int(boxes[index, axis]) + 1
        total += cell_count
    return total


@njit(cache=True, nogil=True)
def _sort_into_buckets(
    boxes: FloatArray,
    is_query: BoolArray,
    starts: IndexArray,
    entries: IndexArray,
    flags: IndexArray,
) -> None:
    """Write each bucket's first entry, and each entry's box and flags, by a counting sort.

    Flag bits 0 to 2 mark the box's first cell along each axis, and bit 3 marks a query.
    """
    for is_counting in (True, False):
        for index in range(len(boxes)):
            x0, y0, z0 = int(boxes[index, 0]), int(boxes[index, 1]), int(boxes[index, 2])
            for x in range(x0, int(boxes[index, 3]) + 1):
                for y in range(y0, int(boxes[index, 4]) + 1):
                    for z in range(z0, int(boxes[index, 5]) + 1):
                        bucket = (x * 73856093 + y * 19349663 + z) & (len(starts) - 2)
                        starts[bucket] += 1 if is_counting else -1
                        if not is_counting:
                            entries[starts[bucket]] = index
                            flags[starts[bucket]] = (
                                (x == x0) + 2 * (y == y0) + 4 * (z == z0) + 8 * is_query[index]
                            )
        for bucket in range(1, len(starts) if is_counting else 0):
            starts[bucket] += starts[bucket - 1]


@njit(cache=True, nogil=True, fastmath=True)
def _list_pairs(
    boxes: FloatArray,
    starts: IndexArray,
    entries: IndexArray,
    entry_faces: IndexArray,
    flags: IndexArray,
    columns: FloatArray,
    is_pair: IndexArray,
    pairs: IndexArray,
) -> int:
    """Write the overlapping `pairs` of each bucket. Return their number, or -1 on overflow.

    A pair shares several cells, and has all its flags only in the first. `columns` and `is_pair`
    are buffers that make the overlap test contiguous, so that it is vectorized.
    """
    count, remaining_tests = 0, _MIN_TEST_LIMIT + _MAX_TESTS_PER_FACE * len(boxes)
    for bucket in range(len(starts) - 1):
        start, stop, union = starts[bucket], starts[bucket + 1], 0
        if stop - start < 2:
            continue
        masks, faces = flags[start:stop], entry_faces[start:stop]
        for slot in range(len(masks)):
            union |= masks[slot]
            for column in range(6):
                columns[column, slot] = boxes[entries[start + slot], column]
        for slot in range(len(masks) if union == _ALL_FLAGS else 0):
            remaining_tests -= slot
            if remaining_tests < 0:
                raise ScanError("has thousands of faces at one position: they may be duplicates")
            if count + slot > len(pairs):
                return -1
            for other in range(slot):
                is_match = (masks[slot] | masks[other]) == _ALL_FLAGS
                for axis in range(3):
                    is_match &= columns[axis, slot] <= columns[axis + 3, other]
                    is_match &= columns[axis, other] <= columns[axis + 3, slot]
                is_pair[other] = is_match
            for other in range(slot):  # Branchless, because overlaps are unpredictable.
                row = np.uint64(count)
                pairs[row, 0], pairs[row, 1] = faces[slot], faces[other]
                count += is_pair[other]
    return count

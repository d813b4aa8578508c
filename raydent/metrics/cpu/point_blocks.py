"""Clouds partitioned into compact blocks of one vector each, with bounding boxes for pruning."""

import math
from typing import Any, NamedTuple

import numpy as np

from raydent.metrics.cpu import simd
from raydent.metrics.cpu.simd import LANE_COUNT, compile_inline, compile_kernel, load_vector
from raydent.metrics.point_cloud_batch import Array

SENTINEL_DISTANCE = np.float32(1e15)  # beyond any scaled point, yet its square is finite


class PointBlocks(NamedTuple):
    """A cloud in blocks of LANE_COUNT points. The last is padded with copies of the last point."""

    point_count: int
    xyz: Array  # (blocks, 3, LANE_COUNT), flat
    boxes: Array  # (groups of LANE_COUNT blocks, low xyz and high xyz, LANE_COUNT), flat


@compile_inline
def count_blocks(count: int) -> int:
    """The number of LANE_COUNT-sized blocks that hold `count` elements."""
    return (count + LANE_COUNT - 1) // LANE_COUNT


@compile_kernel
def allocate_aligned_vectors(vector_count: int, value: float) -> Array:
    """Allocate vectors filled with `value`, cache-line aligned: an unaligned load costs double."""
    memory = np.full((vector_count + 1) * LANE_COUNT, value, np.float32)
    start = (LANE_COUNT - np.int64(memory.ctypes.data) // 4 % LANE_COUNT) % LANE_COUNT
    return memory[start : start + vector_count * LANE_COUNT]


@compile_inline
def _find_longest_axis(
    points: Array, order: Array, start: int, stop: int, step: int
) -> tuple[int, Any, Any]:
    """The longest axis of a sample of the points, and its two ends."""
    axis, low, high = 0, 0.0, 0.0
    for candidate in range(3):
        minimum, maximum = np.inf, -np.inf
        for k in range(start, stop, step):
            value = points[np.uint32(order[np.uint32(k)]), candidate]
            minimum, maximum = min(minimum, value), max(maximum, value)
        if maximum - minimum > high - low:
            axis, low, high = candidate, minimum, maximum
    return axis, low, high


@compile_kernel
def compute_spatial_order(points: Array, leaf_size: int) -> Array:
    """An order in which each run of `leaf_size` points lies close together.

    This is a k-d tree whose splits come from a counting sort. They need not be exact, because the
    boxes are measured afterwards.
    """
    order = np.arange(len(points)).astype(np.uint32)
    scratch, bins = np.empty_like(order), np.empty_like(order)
    starts = np.empty(257, np.uint32)
    pending = [(0, len(points))]
    while pending:
        start, stop = pending.pop()
        axis, low, high = _find_longest_axis(points, order, start, stop, 1 + (stop - start) // 16)
        last_bin = min(255, stop - start)
        scale = last_bin / max(high - low, 1e-300)
        starts[: last_bin + 2] = 0
        for k in range(np.uint32(start), np.uint32(stop)):
            scratch[k] = order[k]
            bins[k] = np.uint32(min(max((points[order[k], axis] - low) * scale, 0.0), last_bin))
            starts[bins[k] + np.uint32(1)] += 1
        offset = start
        for slot in range(last_bin + 1):
            starts[slot] = offset
            offset += starts[slot + 1]
        for k in range(np.uint32(start), np.uint32(stop)):
            order[starts[bins[k]]] = scratch[k]
            starts[bins[k]] += 1
        leaf_count = (stop - start + leaf_size - 1) // leaf_size
        child_count = 4 if leaf_count >= 32 else 2
        step = (leaf_count + child_count - 1) // child_count * leaf_size
        for first in range(start, stop, step):
            if min(step, stop - first) > leaf_size:
                pending.append((first, min(first + step, stop)))
    return order


@compile_kernel
def gather_points(points: Array, order: Array) -> Array:
    """`points[order]`, as a new float64 array."""
    gathered = np.empty((len(order), 3))
    for k in range(len(order)):
        for axis in range(3):
            gathered[k, axis] = points[order[k], axis]
    return gathered


@compile_kernel
def compute_shared_frame(a: Array, b: Array) -> tuple[Array, float]:
    """An origin and a scale that map both clouds into [-1, 1], to preserve float32 precision."""
    origin = a[len(a) // 2]
    x, y, z = 1e-300, 0.0, 0.0
    for points in (a, b):
        for k in range(len(points)):
            x = max(x, abs(points[k, 0] - origin[0]))
            y = max(y, abs(points[k, 1] - origin[1]))
            z = max(z, abs(points[k, 2] - origin[2]))
    return origin, max(x, y, z)


@compile_kernel
def build_point_blocks(points: Array, origin: Array, scale: float) -> PointBlocks:
    """Pack `(points - origin) / scale`, which must be in spatial order, into float32 blocks."""
    block_count = count_blocks(len(points))
    xyz, boxes = (
        allocate_aligned_vectors(3 * block_count, 0.0),
        allocate_aligned_vectors(6 * count_blocks(block_count), SENTINEL_DISTANCE),
    )
    inverse_scale = 1 / scale
    for row in range(block_count):
        for axis in range(3):
            for lane in range(LANE_COUNT):
                point = np.uint64(min(row * LANE_COUNT + lane, len(points) - 1))
                slot = np.uint64((3 * row + axis) * LANE_COUNT + lane)
                xyz[slot] = (points[point, axis] - origin[axis]) * inverse_scale
    for row in range(block_count):
        for axis in range(3):
            values = load_vector(xyz, 3 * row + axis)
            boxes[_get_box_index(row, axis)] = simd.reduce_min(values)
            boxes[_get_box_index(row, 3 + axis)] = simd.reduce_max(values)
    return PointBlocks(len(points), xyz, boxes)


@compile_kernel
def compute_group_boxes(blocks: PointBlocks) -> Array:
    """The box of each group of LANE_COUNT blocks, laid out as `PointBlocks.boxes` is."""
    block_count = count_blocks(blocks.point_count)
    group_boxes = allocate_aligned_vectors(
        6 * count_blocks(count_blocks(block_count)), SENTINEL_DISTANCE
    )
    for row in range(block_count):
        for side in range(6):
            slot, bound = _get_box_index(row >> 4, side), blocks.boxes[_get_box_index(row, side)]
            if row & 15 == 0 or (bound < group_boxes[slot]) == (side < 3):
                group_boxes[slot] = bound
    return group_boxes


@compile_inline
def _get_box_index(row: int, side: int) -> Any:
    return np.uint64((6 * (row >> 4) + side) * LANE_COUNT + (row & 15))


@compile_inline
def load_point(xyz: Array, index: int) -> tuple[Any, Any, Any]:
    """The scalar coordinates of point `index`."""
    slot = 3 * LANE_COUNT * (index >> 4) + (index & 15)
    return (
        xyz[np.uint64(slot)],
        xyz[np.uint64(slot + LANE_COUNT)],
        xyz[np.uint64(slot + 2 * LANE_COUNT)],
    )


@compile_inline
def load_block(xyz: Array, row: int) -> tuple[Any, Any, Any]:
    """The x, y and z vectors of block `row`."""
    return load_vector(xyz, 3 * row), load_vector(xyz, 3 * row + 1), load_vector(xyz, 3 * row + 2)


@compile_inline
def load_box(boxes: Array, row: int) -> tuple[Any, Any]:
    """The (low, high) corners of block `row`'s bounding box, as scalars."""
    return (
        (
            boxes[_get_box_index(row, 0)],
            boxes[_get_box_index(row, 1)],
            boxes[_get_box_index(row, 2)],
        ),
        (
            boxes[_get_box_index(row, 3)],
            boxes[_get_box_index(row, 4)],
            boxes[_get_box_index(row, 5)],
        ),
    )


@compile_inline
def load_box_group(boxes: Array, group: int) -> tuple[Any, Any]:
    """The (low, high) corners of the LANE_COUNT boxes of `group`, as vectors."""
    return load_block(boxes, 2 * group), load_block(boxes, 2 * group + 1)


@compile_inline
def compute_squared_distance(p: Any, q: Any) -> Any:
    """The squared distance between (x, y, z) tuples of scalars or vectors."""
    x, y, z = p[0] - q[0], p[1] - q[1], p[2] - q[2]
    return x * x + y * y + z * z


@compile_inline
def compute_squared_box_distance(a: Any, b: Any) -> Any:
    """The squared distance between two (low, high) boxes. A point is the box (point, point)."""
    x = simd.maximum(simd.maximum(a[0][0] - b[1][0], b[0][0] - a[1][0]), 0)
    y = simd.maximum(simd.maximum(a[0][1] - b[1][1], b[0][1] - a[1][1]), 0)
    z = simd.maximum(simd.maximum(a[0][2] - b[1][2], b[0][2] - a[1][2]), 0)
    return x * x + y * y + z * z


@compile_inline
def compute_squared_row_distance(a: Array, i: int, b: Array, j: int) -> float:
    """The squared distance from `a[i]` to `b[j]`, in the original float64 coordinates."""
    return compute_squared_distance((a[i, 0], a[i, 1], a[i, 2]), (b[j, 0], b[j, 1], b[j, 2]))


@compile_inline
def compute_row_distance(a: Array, i: int, b: Array, j: int) -> float:
    """The distance from `a[i]` to `b[j]`."""
    return math.sqrt(compute_squared_row_distance(a, i, b, j))

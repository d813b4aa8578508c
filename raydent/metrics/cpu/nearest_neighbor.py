"""For each point of one cloud, the minimum distance, or distance plus price, over another."""

from typing import Any

import numpy as np

from raydent.metrics.cpu import simd
from raydent.metrics.cpu.point_blocks import (
    SENTINEL_DISTANCE,
    PointBlocks,
    allocate_aligned_vectors,
    compute_group_boxes,
    compute_squared_box_distance,
    compute_squared_distance,
    count_blocks,
    load_block,
    load_box,
    load_box_group,
    load_point,
)
from raydent.metrics.cpu.simd import (
    LANE_COUNT,
    compile_inline,
    compile_kernel,
    load_vector,
    store_vector,
)
from raydent.metrics.point_cloud_batch import Array


@compile_kernel
def compute_block_min_prices(prices: Array) -> Array:
    """The minimum price in each block."""
    block_count = len(prices) // LANE_COUNT
    block_min_prices = allocate_aligned_vectors(count_blocks(block_count), SENTINEL_DISTANCE)
    for row in range(block_count):
        block_min_prices[row] = simd.reduce_min(load_vector(prices, row))
    return block_min_prices


@compile_kernel
def _select_candidate_groups(box: Any, group_boxes: Array, group_count: int) -> Array:
    """The indices of the `group_boxes` that can contain the nearest point to a point in `box`."""
    squared_distances, upper_bounds = (
        allocate_aligned_vectors(count_blocks(group_count), 0.0),
        simd.broadcast_scalar(np.inf),
    )
    for row in range(count_blocks(group_count)):
        low, high = load_box_group(group_boxes, row)
        store_vector(squared_distances, row, compute_squared_box_distance((low, high), box))
        # With their corners exchanged, the gap of two boxes is that of their farthest points.
        upper_bounds = simd.minimum(
            compute_squared_box_distance((high, low), (box[1], box[0])), upper_bounds
        )
    return np.flatnonzero(squared_distances[:group_count] <= simd.reduce_min(upper_bounds) * 1.001)


@compile_inline
def _select_initial_block(
    box: Any, boxes: Array, groups: Any, block_min_prices: Array | None
) -> int:
    """The block whose corners best match `box`. Searching it first prunes most other blocks."""
    best, group_of_best = simd.broadcast_scalar(np.inf), simd.broadcast_scalar(0)
    for group in groups:
        low, high = load_box_group(boxes, group)
        score = compute_squared_distance(low, box[0]) + compute_squared_distance(high, box[1])
        if block_min_prices is not None:
            score = simd.sqrt(score * 0.5) + load_vector(block_min_prices, group)
        group_of_best = simd.select_if_less(score, best, group, group_of_best)
        best = simd.minimum(score, best)
    min_score = simd.reduce_min(best)
    group = int(
        simd.reduce_min(simd.select_if_less(min_score, best, SENTINEL_DISTANCE, group_of_best))
    )
    lane = simd.count_trailing_zeros(
        simd.compare_less_equal(best, min_score) & simd.compare_less_equal(group_of_best, group)
    )
    return group * LANE_COUNT + lane


@compile_inline
def _update_nearest(points: Any, xyz: Array, row: int, best: Any, rows: Any, offsets: Any) -> Any:
    # Rows and offsets are stored separately because float32 cannot count past 2**24.
    previous_best = best
    for offset in range(LANE_COUNT):
        squared = compute_squared_distance(points, load_point(xyz, row * LANE_COUNT + offset))
        offsets = simd.select_if_less(squared, best, offset, offsets)
        best = simd.minimum(squared, best)
    return best, simd.select_if_less(best, previous_best, row, rows), offsets


@compile_kernel
def find_nearest_indices(queries: PointBlocks, targets: PointBlocks) -> Array:
    """The index of each query's nearest target."""
    xyz, boxes = targets.xyz, targets.boxes
    query_group_boxes, group_boxes = compute_group_boxes(queries), compute_group_boxes(targets)
    nearest_indices, scratch = (
        np.empty(count_blocks(queries.point_count) * LANE_COUNT, np.int64),
        allocate_aligned_vectors(2, 0.0),
    )
    for block in range(count_blocks(queries.point_count)):
        points, box = load_block(queries.xyz, block), load_box(queries.boxes, block)
        if block % LANE_COUNT == 0:
            groups = _select_candidate_groups(
                load_box(query_group_boxes, block // LANE_COUNT),
                group_boxes,
                count_blocks(count_blocks(targets.point_count)),
            )
        initial_block, zeros = (
            _select_initial_block(box, boxes, groups, None),
            simd.broadcast_scalar(0),
        )
        best, rows, offsets = _update_nearest(
            points, xyz, initial_block, simd.broadcast_scalar(SENTINEL_DISTANCE), zeros, zeros
        )
        for group in groups:
            block_mask = simd.compare_less_equal(
                compute_squared_box_distance(load_box_group(boxes, group), box),
                simd.reduce_max(best),
            )
            while block_mask:
                row = group * LANE_COUNT + simd.count_trailing_zeros(block_mask)
                block_mask &= block_mask - 1
                box_squared = compute_squared_box_distance((points, points), load_box(boxes, row))
                if row != initial_block and simd.compare_less_equal(best, box_squared) != 0xFFFF:
                    best, rows, offsets = _update_nearest(points, xyz, row, best, rows, offsets)
        store_vector(scratch, 0, rows)
        store_vector(scratch, 1, offsets)
        for lane in range(LANE_COUNT):
            nearest_indices[block * LANE_COUNT + lane] = int(scratch[lane]) * LANE_COUNT + int(
                scratch[LANE_COUNT + lane]
            )
    return nearest_indices[: queries.point_count]


@compile_inline
def _update_min_cost(points: Any, xyz: Array, prices: Array, row: int, best: Any) -> Any:
    for offset in range(LANE_COUNT):
        index = row * LANE_COUNT + offset
        distance = simd.sqrt(compute_squared_distance(points, load_point(xyz, index)))
        best = simd.minimum(distance + prices[np.uint64(index)], best)
    return best


@compile_kernel
def compute_c_transform(queries: PointBlocks, targets: PointBlocks, prices: Array) -> Array:
    """Each query's minimum distance plus price over the targets: the c-transform of the prices."""
    xyz, boxes, block_min_prices = targets.xyz, targets.boxes, compute_block_min_prices(prices)
    group_count = count_blocks(count_blocks(targets.point_count))
    values = allocate_aligned_vectors(count_blocks(queries.point_count), 0.0)
    for block in range(count_blocks(queries.point_count)):
        points, box = load_block(queries.xyz, block), load_box(queries.boxes, block)
        initial_block = _select_initial_block(box, boxes, range(group_count), block_min_prices)
        best = _update_min_cost(
            points, xyz, prices, initial_block, simd.broadcast_scalar(SENTINEL_DISTANCE)
        )
        for group in range(group_count):
            bound = simd.sqrt(
                compute_squared_box_distance(load_box_group(boxes, group), box)
            ) + load_vector(block_min_prices, group)
            block_mask = simd.compare_less_equal(bound, simd.reduce_max(best))
            while block_mask:
                row = group * LANE_COUNT + simd.count_trailing_zeros(block_mask)
                block_mask &= block_mask - 1
                bound = (
                    simd.sqrt(compute_squared_box_distance((points, points), load_box(boxes, row)))
                    + block_min_prices[row]
                )
                if row != initial_block and simd.compare_less_equal(best, bound) != 0xFFFF:
                    best = _update_min_cost(points, xyz, prices, row, best)
        store_vector(values, block, best)
    return values

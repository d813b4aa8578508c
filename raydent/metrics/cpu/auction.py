"""One round of Bertsekas's auction: points of one cloud bid for the points of the other."""

from typing import Any

import numpy as np

from raydent.metrics.cpu import simd
from raydent.metrics.cpu.nearest_neighbor import compute_block_min_prices
from raydent.metrics.cpu.point_blocks import (
    PointBlocks,
    allocate_aligned_vectors,
    compute_group_boxes,
    compute_squared_box_distance,
    compute_squared_distance,
    count_blocks,
    load_block,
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


@compile_inline
def _test_boxes(point: Any, limit: float, boxes: Array, block_min_prices: Array, row: int) -> int:
    """A bit for each box of a row whose distance plus minimum price is at most `limit`."""
    max_distance, squared_distance = (
        limit - load_vector(block_min_prices, row),
        compute_squared_box_distance(load_box_group(boxes, row), (point, point)),
    )
    return simd.compare_less_equal(
        squared_distance, max_distance * max_distance
    ) & simd.compare_less_equal(0, max_distance)


@compile_kernel
def run_auction(
    bidders: PointBlocks,
    items: PointBlocks,
    prices: Array,
    assignment: Array,
    epsilon: float,
    max_unassigned: int,
    remaining_bids: int,
) -> int:
    """Bid until at most `max_unassigned` bidders are unassigned. Return the unused bids.

    Stops early when `remaining_bids` is exhausted. Each assigned bidder is within `epsilon` of its
    minimum distance plus price. `prices` and `assignment`, each bidder's latest item, are updated
    in place. Padding must be priced `SENTINEL_DISTANCE`.
    """
    point_count, xyz, boxes, bidder_xyz = bidders.point_count, items.xyz, items.boxes, bidders.xyz
    block_count = count_blocks(point_count)
    group_count, block_min_prices = count_blocks(block_count), compute_block_min_prices(prices)
    # A large cloud is searched by whole groups first. For a small one, that is slower.
    is_large, group_boxes, group_min_prices = (
        group_count > 2 * LANE_COUNT,
        compute_group_boxes(items),
        compute_block_min_prices(block_min_prices),
    )
    increment = np.float32(epsilon)
    owners, queue = np.full(point_count, -1, np.int32), np.arange(point_count).astype(np.int32)
    lane_buffer = allocate_aligned_vectors(1, 0.0)
    lane_buffer[:] = np.arange(LANE_COUNT)
    lane_indices, scratch = load_vector(lane_buffer, 0), allocate_aligned_vectors(1, 0.0)
    head, tail, unassigned_count = 0, 0, point_count
    while unassigned_count > max_unassigned and remaining_bids > 0:
        bidder = np.uint32(queue[np.uint64(head)])
        head = head + 1 if head + 1 < point_count else 0
        point, previous_item = (
            load_point(bidder_xyz, np.int64(bidder)),
            np.int64(assignment[bidder]),
        )

        # The best value is no worse than the previous item's, and a runner-up beyond `limit`
        # would only allow a larger bid, so blocks that cannot beat `limit` are skipped.
        limit = (
            np.sqrt(compute_squared_distance(point, load_point(xyz, previous_item)))
            + prices[np.uint64(previous_item)]
        )
        limit += increment + np.float32(1e-5)
        best, second_best, best_rows = (
            simd.broadcast_scalar(limit),
            simd.broadcast_scalar(limit),
            simd.broadcast_scalar(0),
        )
        group_mask = 0xFFFF
        for first_group in range(0, group_count, 4):
            if is_large and first_group % LANE_COUNT == 0:
                group_mask = _test_boxes(
                    point, limit, group_boxes, group_min_prices, first_group // LANE_COUNT
                )
            block_mask = 0
            if group_mask >> first_group % LANE_COUNT & 0xF:
                for group in range(first_group, min(first_group + 4, group_count)):
                    block_mask |= (
                        _test_boxes(point, limit, boxes, block_min_prices, group)
                        << (group - first_group) * LANE_COUNT
                    )
            while block_mask:
                row = first_group * LANE_COUNT + simd.count_trailing_zeros(block_mask)
                block_mask &= block_mask - 1
                value = simd.sqrt(
                    compute_squared_distance(load_block(xyz, row), point)
                ) + load_vector(prices, row)
                second_best = simd.minimum(second_best, simd.maximum(value, best))
                best_rows = simd.select_if_less(value, best, row, best_rows)
                best = simd.minimum(value, best)

        best_value = simd.reduce_min(best)
        lane = simd.count_trailing_zeros(simd.compare_less_equal(best, best_value))
        store_vector(scratch, 0, best_rows)
        row = int(scratch[np.uint64(lane)])
        squared_lane_offsets = (lane_indices - lane) * (lane_indices - lane)
        runner_up = simd.reduce_min(simd.select_if_less(squared_lane_offsets, 1, second_best, best))
        new_prices = load_vector(prices, row) + simd.select_if_less(
            squared_lane_offsets, 1, runner_up - best_value + increment, 0
        )
        store_vector(prices, row, new_prices)
        block_min_prices[np.uint64(row)] = simd.reduce_min(new_prices)
        if is_large:
            group_min_prices[np.uint64(row >> 4)] = simd.reduce_min(
                load_vector(block_min_prices, row >> 4)
            )

        item = np.uint64(row * LANE_COUNT + lane)
        evicted = owners[item]
        owners[item], assignment[bidder] = bidder, item
        remaining_bids -= 1
        if evicted < 0:
            unassigned_count -= 1
        else:
            queue[np.uint64(tail)] = evicted
            tail = tail + 1 if tail + 1 < point_count else 0
    return remaining_bids

"""The network simplex method for transport, in float64, on points within [-1, 1].

Nodes are a's `n` points, then b's. The plan is a spanning tree; each node but the root, which is
the first, holds the flow on the edge to its parent.
"""

from typing import NamedTuple

import numpy as np

from raydent.metrics.cpu.point_blocks import compute_row_distance
from raydent.metrics.cpu.simd import compile_inline, compile_kernel
from raydent.metrics.point_cloud_batch import Array

_NONE = -1
_REDUCED_COST_TOLERANCE = (
    1e-13  # of the clouds' extent: above the rounding that accumulates along a branch
)


class SpanningTree(NamedTuple):
    """A basic feasible solution. Each field has one entry per node."""

    parent: Array
    flow: Array
    depth: Array
    potential: Array  # the two at the ends of an edge sum to its length
    length: Array
    first_child: Array
    next_sibling: Array
    previous_sibling: Array


@compile_inline
def _attach_node(tree: SpanningTree, node: int, parent: int, flow: int, length: float) -> None:
    sibling = tree.first_child[parent]
    tree.parent[node], tree.flow[node], tree.length[node] = parent, flow, length
    tree.next_sibling[node], tree.previous_sibling[node] = sibling, _NONE
    tree.first_child[parent] = node
    if sibling != _NONE:
        tree.previous_sibling[sibling] = node


@compile_inline
def _detach_node(tree: SpanningTree, node: int) -> None:
    before, after = tree.previous_sibling[node], tree.next_sibling[node]
    if before == _NONE:
        tree.first_child[tree.parent[node]] = after
    else:
        tree.next_sibling[before] = after
    if after != _NONE:
        tree.previous_sibling[after] = before


@compile_kernel
def _update_subtree(tree: SpanningTree, subtree_root: int) -> None:
    """Recompute the depths and potentials of `subtree_root` and its descendants."""
    parent, _, depth, potential, length, first_child, next_sibling, _ = tree
    node = subtree_root
    while True:
        depth[node] = depth[parent[node]] + 1
        potential[node] = length[node] - potential[parent[node]]
        if first_child[node] != _NONE:
            node = first_child[node]
            continue
        while node != subtree_root and next_sibling[node] == _NONE:
            node = parent[node]
        if node == subtree_root:
            return
        node = next_sibling[node]


@compile_kernel
def build_spanning_tree(
    points: Array, n: int, a_indices: Array, b_indices: Array, flows: Array
) -> SpanningTree:
    """Build the tree of the given edges, by repeatedly removing a leaf with its only edge."""
    node_count = len(points)
    index_arrays = np.full((6, node_count), _NONE)
    tree = SpanningTree(
        index_arrays[0],
        index_arrays[1],
        index_arrays[2],
        np.zeros(node_count),
        np.zeros(node_count),
        index_arrays[3],
        index_arrays[4],
        index_arrays[5],
    )
    degree, edge_sum = np.zeros(node_count, np.int64), np.zeros(node_count, np.int64)
    for edge in range(len(flows)):
        for node in (a_indices[edge], n + b_indices[edge]):
            degree[node] += 1
            edge_sum[node] += edge
    for first in range(1, node_count):
        node = first
        while node and degree[node] == 1:
            edge = edge_sum[node]
            parent = a_indices[edge] + n + b_indices[edge] - node
            _attach_node(
                tree, node, parent, flows[edge], compute_row_distance(points, node, points, parent)
            )
            degree[node], degree[parent] = 0, degree[parent] - 1
            edge_sum[parent] -= edge
            node = parent
    for node in range(node_count):
        if tree.parent[node] == 0:
            _update_subtree(tree, node)
    return tree


def get_tree_edges(tree: SpanningTree, n: int) -> tuple[Array, Array, Array]:
    """Each edge's index in a, its index in b, and its flow."""
    endpoints = np.arange(1, len(tree.parent)), tree.parent[1:]
    return np.minimum(*endpoints), np.maximum(*endpoints) - n, tree.flow[1:]


@compile_kernel
def _pivot_on_edge(tree: SpanningTree, n: int, i: int, j: int, length: float) -> None:
    """Add edge (i, j), and push flow around its cycle until one edge's flow is zero."""
    parent, flows, depth = tree.parent, tree.flow, tree.depth
    i_ancestor, j_ancestor, leaving, flow = i, j, _NONE, np.iinfo(np.int64).max
    while i_ancestor != j_ancestor:
        if depth[i_ancestor] > depth[j_ancestor]:
            node, is_decreasing, i_ancestor = i_ancestor, i_ancestor < n, parent[i_ancestor]
        else:
            node, is_decreasing, j_ancestor = j_ancestor, j_ancestor >= n, parent[j_ancestor]
        if is_decreasing and flows[node] < flow:
            leaving, flow = node, flows[node]
    for end in (i, j):
        node = end
        while node != i_ancestor:
            flows[node] += -flow if (node < n) == (end < n) else flow
            node = parent[node]

    # The detached subtree is re-rooted at the entering edge, which reverses the path between.
    subtree_root, new_parent = (i, j) if leaving < n else (j, i)
    node = subtree_root
    while new_parent != leaving:
        old_parent, old_flow, old_length = parent[node], flows[node], tree.length[node]
        _detach_node(tree, node)
        _attach_node(tree, node, new_parent, flow, length)
        node, new_parent, flow, length = old_parent, node, old_flow, old_length
    _update_subtree(tree, subtree_root)


@compile_kernel
def _find_entering_column(
    point: Array, columns: Array, potentials: Array, reduced_costs: Array
) -> int:
    x, y, z = point[0], point[1], point[2]
    for j in range(len(reduced_costs)):
        squared = (columns[0, j] - x) ** 2 + (columns[1, j] - y) ** 2 + (columns[2, j] - z) ** 2
        reduced_costs[j] = np.sqrt(squared) - potentials[j]
    best, min_cost = 0, np.inf
    for j in range(len(reduced_costs)):
        if reduced_costs[j] < min_cost:
            best, min_cost = j, reduced_costs[j]
    return best


@compile_kernel
def run_pivot_sweep(tree: SpanningTree, points: Array, n: int) -> bool:
    """Pivot on the best edge of each of a's `n` points. Return False if the plan is optimal."""
    columns, reduced_costs = points[n:].T.copy(), np.empty(len(points) - n)
    improved = False
    for i in range(n):
        j = _find_entering_column(points[i], columns, tree.potential[n:], reduced_costs)
        if reduced_costs[j] - tree.potential[i] < -_REDUCED_COST_TOLERANCE:
            _pivot_on_edge(tree, n, i, n + j, compute_row_distance(points, i, points, n + j))
            improved = True
    return improved

"""The interface that the CPU, GPU and Ray solvers implement."""

from typing import Any, NamedTuple, Protocol

from raydent.metrics.point_cloud_batch import Array

DEFAULT_TOLERANCE = 0.01


class Correspondences(NamedTuple):
    """A distance as a weighted sum over point pairs. Each field is (cloud pairs, point pairs)."""

    a_indices: Any
    b_indices: Any
    weights: Any


class DistanceBounds(Protocol):
    """One metric between two sets of clouds. `pairs` is (P, 2): an index into each set."""

    def compute_bounds(self, pairs: Array, cutoffs: Array, tolerance: float) -> Array:
        """(P, 2) lower and upper bounds.

        Either the two are within `tolerance`, or the lower has reached the pair's cutoff and the
        upper is infinite. A cutoff of zero therefore requests the cheapest lower bound.
        """


class DistanceSolver(DistanceBounds, Protocol):
    """A `DistanceBounds` that also returns correspondences, from which gradients are computed."""

    def find_correspondences(self, pairs: Array, tolerance: float) -> Correspondences:
        """The correspondences whose cost is each pair's distance, within `tolerance`."""


def is_within_tolerance(lower: Any, upper: Any, tolerance: float) -> Any:
    """Whether `upper` exceeds `lower` by at most the relative `tolerance`, elementwise."""
    return upper <= lower * (1 + tolerance)

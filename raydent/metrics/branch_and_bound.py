"""Nearest clouds by branch and bound: a pair is solved only as far as it could still be nearest."""

from typing import Literal, NamedTuple

import numpy as np

from raydent.metrics.point_cloud_batch import Array
from raydent.metrics.solver import DEFAULT_TOLERANCE, DistanceBounds, is_within_tolerance

# Near ties are solved again at the next tolerance, so that the argmin equals an exact solver's.
TOLERANCE_SCHEDULE = (DEFAULT_TOLERANCE, 1e-3, 1e-4)


class Nearest(NamedTuple):
    """For each cloud, which other cloud is nearest, and how far it is."""

    index: Array  # type: ignore[assignment]  # hides tuple.index
    distance: Array


class DistanceBoundSearch:
    """Bounds on a matrix of distances, tightened until the requested minima are known.

    `mode` is "rows", "both" for the columns too, or "within" for one set against itself.
    """

    def __init__(
        self,
        solver: DistanceBounds,
        shape: tuple[int, int],
        mode: Literal["rows", "both", "within"],
    ) -> None:
        self._solver, self._mode = solver, mode
        self._lower, self._upper = np.zeros(shape), np.full(shape, np.inf)
        if mode == "within":
            np.fill_diagonal(self._lower, np.inf)
        self._update_bounds(self._lower == 0, np.zeros(shape), DEFAULT_TOLERANCE)
        for tolerance in TOLERANCE_SCHEDULE:
            # Solve each row's lowest-bound pairs first: they give the cutoff that prunes the rest.
            max_per_row = 1
            while self._tighten_bounds(max_per_row, tolerance):
                max_per_row *= 3

    def get_row_minima(self) -> Nearest:
        """For each row, the column index and upper bound of its minimum."""
        return Nearest(self._upper.argmin(axis=1), self._upper.min(axis=1))

    def get_column_minima(self) -> Nearest:
        """For each column, the row index and upper bound of its minimum. Requires mode "both"."""
        return Nearest(self._upper.argmin(axis=0), self._upper.min(axis=0))

    def _tighten_bounds(self, max_per_row: int, tolerance: float) -> bool:
        lower, upper = self._lower, self._upper
        pair_mask = _select_candidates(lower, upper, max_per_row, tolerance)
        cutoffs = upper.min(axis=1, keepdims=True)
        if self._mode == "both":
            pair_mask |= _select_candidates(lower.T, upper.T, max_per_row, tolerance).T
        if self._mode != "rows":
            cutoffs = np.maximum(cutoffs, upper.min(axis=0))
        if not pair_mask.any():
            return False
        self._update_bounds(pair_mask, np.broadcast_to(cutoffs, pair_mask.shape), tolerance)
        return True

    def _update_bounds(self, pair_mask: Array, cutoffs: Array, tolerance: float) -> None:
        is_symmetric = self._mode == "within"
        pairs = np.argwhere(np.triu(pair_mask | pair_mask.T) if is_symmetric else pair_mask)
        i, j = pairs.T
        lower, upper = self._solver.compute_bounds(pairs, cutoffs[i, j], tolerance).T
        for cells in [(i, j), (j, i)] if is_symmetric else [(i, j)]:
            self._lower[cells] = np.maximum(self._lower[cells], lower)
            self._upper[cells] = np.minimum(self._upper[cells], upper)


def _select_candidates(lower: Array, upper: Array, max_per_row: int, tolerance: float) -> Array:
    """Up to `max_per_row` pairs from each row whose argmin is undecided, lowest bound first."""
    rows, best_columns = np.arange(len(lower)), upper.argmin(axis=1)
    best = upper[rows, best_columns]
    is_candidate = lower < best[:, None]
    rival_counts = is_candidate.sum(axis=1) - (is_candidate[rows, best_columns] & np.isfinite(best))
    is_candidate &= (rival_counts > 0)[:, None] & ~is_within_tolerance(lower, upper, tolerance)
    if max_per_row < is_candidate.sum(axis=1).max():
        deferred_columns = np.argpartition(
            np.where(is_candidate, lower, np.inf), max_per_row, axis=1
        )[:, max_per_row:]
        np.put_along_axis(is_candidate, deferred_columns, False, axis=1)
    return is_candidate

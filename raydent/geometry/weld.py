"""Merge vertices that have identical coordinates."""

import numpy as np
from numba import njit

from raydent.geometry.surface import FloatArray, IndexArray
from raydent.geometry.vectors import get_vector


def weld_vertices(corners: FloatArray) -> tuple[FloatArray, IndexArray]:
    """Return the unique rows of `corners` in order of first occurrence, and the inverse indices."""
    canonical = np.add(corners, 0.0, dtype=np.float64, order="C")  # -0.0 becomes 0.0.
    first_rows, inverse_indices = _find_unique_rows(canonical.view(np.uint64))
    return corners[first_rows], inverse_indices


@njit(cache=True, nogil=True)
def _find_unique_rows(bits: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Deduplicate by hashing: sorting an STL file's corners is slower than translating it."""
    table_size = 2 ** int(np.log2(2 * len(bits) + 1) + 1)
    table, inverse_indices = np.full(table_size, -1, np.int32), np.empty(len(bits), np.int64)
    first_rows, unique_count = np.empty(len(bits), np.int32), 0
    for row in range(len(bits)):
        row_hash = np.uint64(0)
        for axis in range(3):
            row_hash = (row_hash ^ bits[row, axis]) * np.uint64(0x9E3779B97F4A7C15)
            row_hash ^= row_hash >> np.uint64(32)
        slot = np.int64(row_hash) & (table_size - 1)
        while table[slot] >= 0 and get_vector(bits, table[slot]) != get_vector(bits, row):
            slot = (slot + 1) & (table_size - 1)
        if table[slot] < 0:
            table[slot], first_rows[unique_count], inverse_indices[row] = row, row, unique_count
            unique_count += 1
        else:
            inverse_indices[row] = inverse_indices[table[slot]]
    return first_rows[:unique_count], inverse_indices

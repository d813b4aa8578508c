"""Random access to a file's numbers: by byte offset if it is binary, by token index if text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from raydent.geometry.surface import FloatArray, IndexArray


class NumberBuffer(Protocol):
    """A file whose numbers can be read and replaced by offset."""

    def read_numbers(self, offsets: IndexArray, /) -> FloatArray:
        """Return the numbers at `offsets`, as float64 in the same shape."""

    def replace_numbers(self, offsets: IndexArray, values: FloatArray, /) -> bytes:
        """Return the whole file with `values` at `offsets`, and every other byte unchanged."""


def create_unaligned_view(data: bytes | bytearray, dtype: np.dtype) -> NDArray:
    """Return a view of `data` whose item i is the `dtype` value at byte offset i."""
    return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))


@dataclass(frozen=True, eq=False)
class BinaryBuffer:
    """A binary file whose numbers have type `dtype`, except at the offsets in `exceptions`."""

    data: bytes
    dtype: np.dtype
    exceptions: Mapping[np.dtype, IndexArray] = field(default_factory=dict)

    def read_numbers(self, offsets: IndexArray) -> FloatArray:
        values = np.empty(offsets.shape)
        for dtype, selection in self._group_by_dtype(offsets):
            values[selection] = create_unaligned_view(self.data, dtype)[offsets[selection]]
        return values

    def replace_numbers(self, offsets: IndexArray, values: FloatArray) -> bytes:
        copy = bytearray(self.data)
        for dtype, selection in self._group_by_dtype(offsets):
            create_unaligned_view(copy, dtype)[offsets[selection]] = values[selection]
        return bytes(copy)

    def _group_by_dtype(self, offsets: IndexArray) -> list[tuple[np.dtype, NDArray | slice]]:
        if not self.exceptions:
            return [(self.dtype, slice(None))]
        masks = {
            dtype: np.isin(offsets, dtype_offsets)
            for dtype, dtype_offsets in self.exceptions.items()
        }
        return [*masks.items(), (self.dtype, ~np.any(list(masks.values()), axis=0))]

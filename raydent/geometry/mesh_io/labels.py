"""Per-vertex or per-face tooth labels of a jaw."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from raydent.errors import ScanError
from raydent.geometry.surface import IndexArray

MAX_LABEL_BYTES = 64_000_000
_INVALID_LABELS_MESSAGE = "has labels that are not a list of tooth numbers"


@dataclass(frozen=True, eq=False)
class ToothLabels:
    """The tooth number of each vertex, or of each triangle if `is_per_face`."""

    values: IndexArray  # One per vertex, or one per triangle. Gingiva is 0.
    is_per_face: bool

    @classmethod
    def from_array(cls, values: ArrayLike, count: int, *, is_per_face: bool = False) -> Self:
        """Raise `ScanError` unless `values` holds exactly `count` integers from 0 to 98."""
        array = np.asarray(values)
        if array.ndim != 1 or array.dtype.kind not in "iuf" or not np.isin(array, range(99)).all():
            raise ScanError(_INVALID_LABELS_MESSAGE)
        if len(array) != count:
            raise ScanError(
                f"has labels that do not match its mesh: {len(array):,} labels for "
                f"{count:,} {'faces' if is_per_face else 'vertices'}"
            )
        return cls(array.astype(np.int64), is_per_face)


def validate_label_size(size_bytes: int) -> None:
    """Raise `ScanError` if `size_bytes` exceeds `MAX_LABEL_BYTES`."""
    if size_bytes > MAX_LABEL_BYTES:
        raise ScanError(f"has a label file of over {MAX_LABEL_BYTES // 10**6} MB")


def parse_labels(data: bytes, vertex_count: int) -> ToothLabels | None:
    """Return the `labels` of the Teeth3DS JSON file `data`, or None if it has no such key.

    Raises `ScanError` for invalid or oversized JSON, or labels that do not match `vertex_count`.
    """
    validate_label_size(len(data))
    try:
        content = json.loads(data)
        if not isinstance(content, dict) or "labels" not in content:
            return None
    except ValueError, RecursionError:
        raise ScanError("has a label file that is not valid JSON") from None
    try:
        values = np.asarray(content["labels"], float)
    except ValueError, TypeError, OverflowError:
        raise ScanError(_INVALID_LABELS_MESSAGE) from None
    return ToothLabels.from_array(values, vertex_count)

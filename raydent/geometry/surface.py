"""A mesh or a point cloud, validated once on construction from external arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raydent.errors import ScanError

FloatArray = NDArray[np.floating]
IndexArray = NDArray[np.integer]
BoolArray = NDArray[np.bool_]

# Faces are counted after triangulation.
MAX_ELEMENT_COUNTS = {"vertices": 5_000_000, "faces": 10_000_000}
_MAX_COORDINATE_MM = 1e50  # Volumes and their squares must stay finite.


def check_element_count(count: int, element_name: str) -> None:
    """Raise `ScanError` if `count` exceeds the limit for `element_name`: "vertices" or "faces".

    Parsers call this as soon as they know a count, before they allocate memory for it.
    """
    if count > MAX_ELEMENT_COUNTS[element_name]:
        raise ScanError(
            f"has {count:,} {element_name}; the limit is {MAX_ELEMENT_COUNTS[element_name]:,}"
        )


@dataclass(frozen=True)
class Surface:
    """`vertices` is (N, 3) float64 in mm; `faces` is (M, 3) int64, and empty for a cloud."""

    vertices: FloatArray
    faces: IndexArray

    @classmethod
    def from_arrays(cls, vertices: ArrayLike, faces: ArrayLike | None = None) -> Self:
        """Validate and convert (N, 3) `vertices` in mm and optional (M, 3) `faces`.

        Raises `ScanError` for a wrong shape, an exceeded limit, or an invalid coordinate or index.
        """
        points = np.ascontiguousarray(vertices, dtype=np.float64)
        indices = np.ascontiguousarray([] if faces is None else faces, dtype=np.int64)
        if points.size == 0:
            raise ScanError("is empty: it holds no points")
        if points.ndim != 2 or points.shape[1] != 3:
            raise ScanError(f"points must have shape (N, 3), not {points.shape}")
        check_element_count(len(points), "vertices")
        check_element_count(indices.size // 3, "faces")
        if not -_MAX_COORDINATE_MM < points.min() <= points.max() < _MAX_COORDINATE_MM:
            raise ScanError("has NaN, infinite or out-of-range coordinates")
        if indices.size and (indices.ndim != 2 or indices.shape[1] != 3):
            raise ScanError(f"faces must have shape (M, 3), not {indices.shape}")
        if indices.size and (indices.min() < 0 or indices.max() >= len(points)):
            raise ScanError(f"has a vertex index outside the range 0 to {len(points) - 1}")
        return cls(points, indices.reshape(-1, 3))

    @property
    def is_cloud(self) -> bool:
        """Whether the surface has no faces."""
        return len(self.faces) == 0

    def find_unused_vertices(self) -> BoolArray:
        """Return the mask of vertices that no face references. A cloud has none."""
        is_unused = np.full(len(self.vertices), not self.is_cloud)
        is_unused[self.faces] = False
        return is_unused

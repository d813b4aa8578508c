"""A parsed scan that can be serialized with new coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from raydent.geometry.mesh_io.labels import ToothLabels
from raydent.geometry.mesh_io.normals import StoredNormals
from raydent.geometry.mesh_io.number_buffer import NumberBuffer
from raydent.geometry.surface import IndexArray, Surface


@dataclass(frozen=True, eq=False)
class ScanFile:
    """A parsed file. `surface` holds its vertices in file order, and its triangulated faces.

    `coordinate_offsets` is (K, 3): the offsets in `buffer` of each stored point. STL stores a
    vertex once per facet, and `row_vertex_indices` then maps those rows to vertices.
    """

    surface: Surface
    buffer: NumberBuffer
    coordinate_offsets: IndexArray
    normals: StoredNormals | None = None
    row_vertex_indices: IndexArray | None = None
    labels: ToothLabels | None = None
    suffix: str = ""  # The format, in lower case: ".ply".

    def serialize_with_vertices(self, vertices: ArrayLike) -> bytes:
        """Return the file with its coordinates replaced by `vertices`, and its normals updated.

        Raises `ScanError` for invalid coordinates, and `ValueError` for a different vertex count.
        """
        before, after = self.surface.vertices, Surface.from_arrays(vertices).vertices
        if after.shape != before.shape:
            raise ValueError(f"expected {len(before)} vertices, not {len(after)}")
        rows = np.arange(len(after)) if self.row_vertex_indices is None else self.row_vertex_indices
        changed_indices = np.flatnonzero((after != before).take(rows, axis=0))
        offsets, values = (
            [self.coordinate_offsets.take(changed_indices)],
            [after.take(rows, axis=0).take(changed_indices)],
        )
        if self.normals is not None and len(changed_indices):
            with np.errstate(all="ignore"):  # Stored normals may be anything, NaN included.
                is_stale, new_normals = self.normals.compute_updated_normals(self.surface, after)
            offsets.append(self.normals.offsets[is_stale].ravel())
            values.append(new_normals[is_stale].ravel())
        return self.buffer.replace_numbers(np.concatenate(offsets), np.concatenate(values))

"""Update the normals stored in a file when its vertices move."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from raydent.geometry.mesh_io.number_buffer import NumberBuffer
from raydent.geometry.sampling import compute_area_vectors
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface

_NEIGHBOR_COUNT = 10


class StoredNormals(Protocol):
    """The location of a file's normals, and the rule for updating them."""

    @property
    def offsets(self) -> IndexArray:
        """The (K, 3) offsets of the normals in the file's `NumberBuffer`."""

    def compute_updated_normals(
        self, before: Surface, after: FloatArray
    ) -> tuple[BoolArray, FloatArray]:
        """Return a (K,) mask of stale normals and (K, 3) new values, for the vertices `after`."""


@dataclass(frozen=True, eq=False)
class FacetNormals:
    """One normal per triangle, recomputed from its vertices."""

    offsets: IndexArray

    def compute_updated_normals(
        self, before: Surface, after: FloatArray
    ) -> tuple[BoolArray, FloatArray]:
        is_stale = (before.vertices != after).any(axis=1)[before.faces].any(axis=1)
        return is_stale, _normalize_vectors(compute_area_vectors(Surface(after, before.faces)))


class VertexNormals:
    """One normal per vertex, unless `corner_normal_indices` assigns them to corners or triangles.

    `corner_normal_indices` is (M, 3) for corners, with -1 for none, or (M, 1) for polygon normals.

    Normals are rotated with the surrounding surface, not recomputed, so they keep the scanner's
    orientation, smoothing and precision.
    """

    def __init__(
        self,
        buffer: NumberBuffer,
        offsets: IndexArray,
        corner_normal_indices: IndexArray | None = None,
    ) -> None:
        self.offsets = offsets
        self._corner_normal_indices = corner_normal_indices
        # Read eagerly, so that a corrupt file is rejected before it is processed.
        self._stored_normals = buffer.read_numbers(offsets)

    def compute_updated_normals(
        self, before: Surface, after: FloatArray
    ) -> tuple[BoolArray, FloatArray]:
        stored_normals = self._stored_normals
        if before.is_cloud:
            rotated = rotate_cloud_normals(stored_normals, before.vertices, after)
        else:
            old, new = (
                self._estimate_normals(vertices, before.faces)
                for vertices in (before.vertices, after)
            )
            rotated = _rotate_vectors(stored_normals, old, new)
        return np.abs(rotated - stored_normals).max(axis=1) > 1e-7, rotated

    def _estimate_normals(self, vertices: FloatArray, faces: IndexArray) -> FloatArray:
        normal_indices = (
            faces if self._corner_normal_indices is None else self._corner_normal_indices
        )
        sums = np.zeros((len(self.offsets) + 1, 3))  # The extra last row absorbs index -1.
        np.add.at(sums, normal_indices, compute_area_vectors(Surface(vertices, faces))[:, None])
        return _normalize_vectors(sums[:-1])


@dataclass(frozen=True, eq=False)
class _CombinedNormals:
    normal_sets: Sequence[StoredNormals]

    @property
    def offsets(self) -> IndexArray:
        return np.concatenate([normals.offsets for normals in self.normal_sets])

    def compute_updated_normals(
        self, before: Surface, after: FloatArray
    ) -> tuple[BoolArray, FloatArray]:
        masks, vectors = zip(
            *(normals.compute_updated_normals(before, after) for normals in self.normal_sets),
            strict=True,
        )
        return np.concatenate(masks), np.concatenate(vectors)


def combine_normals(normal_sets: Sequence[StoredNormals]) -> StoredNormals | None:
    """Merge `normal_sets`, such as vertex and face normals, into one. Return None if empty."""
    return _CombinedNormals(normal_sets) if normal_sets else None


def _normalize_vectors(vectors: FloatArray) -> FloatArray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def _rotate_vectors(vectors: FloatArray, old: FloatArray, new: FloatArray) -> FloatArray:
    """Apply the minimal rotation from unit `old` to unit `new` (Rodrigues); none if either is 0."""
    axis = np.cross(old, new)
    denominator = 1 + (old * new).sum(axis=1, keepdims=True)
    cross_term = np.cross(axis, vectors)
    return np.where(
        denominator > 1e-9,
        vectors + cross_term + np.cross(axis, cross_term) / denominator,
        -vectors,
    )


def rotate_cloud_normals(vectors: FloatArray, before: FloatArray, after: FloatArray) -> FloatArray:
    """Rotate `vectors` by the local best-fit rotation from `before` to `after` (Kabsch)."""
    from scipy.spatial import KDTree  # Slow to import, and only clouds with normals need it.

    if len(before) < _NEIGHBOR_COUNT:
        return vectors
    _, neighbor_indices = KDTree(before).query(before, k=_NEIGHBOR_COUNT)
    has_moved = (before != after).any(axis=1)[neighbor_indices].any(axis=1)
    old, new = (
        vertices[neighbor_indices[has_moved]] - vertices[has_moved, None]
        for vertices in (before, after)
    )
    u, _, vt = np.linalg.svd(new.transpose(0, 2, 1) @ old)
    u[:, :, 2] *= np.linalg.det(u @ vt)[:, None]
    rotated = vectors.copy()
    rotated[has_moved] = (u @ vt @ vectors[has_moved, :, None])[:, :, 0]
    return rotated

"""Adjust a deformed mesh locally, so that no face has newly flipped or intersects another.

A face is invalid if it has. The steps, from the least to the most costly in accuracy, are:
tangential relaxation, minimal correction of flips, smoothing of the displacement, its reduction,
and its removal. The last always succeeds, because the original mesh has no invalid face.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat

import numpy as np

from raydent.geometry import adjacency, flips, intersections
from raydent.geometry.surface import BoolArray, FloatArray, Surface

_RELAXATION_RING_COUNTS = (0, 1, 2, 4, 8)
_CORRECTION_RING_COUNTS = (0, 1)
_SMOOTHING_RING_COUNTS = (0, 0, 1, 2)
_REDUCTION_STEP_COUNT = 24
_REDUCTION_PER_STEP = 0.25
_MIN_REDUCTION_RADIUS_MM = 0.5


@dataclass(frozen=True)
class SlidingConstraint:
    """The vertices that may slide along a surface, and the projection of (K, 3) points onto it."""

    is_sliding: BoolArray
    project_points: Callable[[FloatArray], FloatArray]


def repair_faces(
    original: Surface, vertices: FloatArray, sliding: SlidingConstraint | None = None
) -> FloatArray:
    """Return the deformed `vertices` of `original`, adjusted only around invalid faces.

    A vertex that has not moved stays where it is, and coincident vertices stay coincident.
    """
    is_moved = (vertices != original.vertices).any(axis=1) & ~original.find_unused_vertices()
    if original.is_cloud or not is_moved.any():
        return vertices
    mesh, welded_indices = adjacency.weld_mesh(original)
    moved_indices = welded_indices[is_moved]
    positions = mesh.vertices.copy()
    positions[moved_indices] = vertices[is_moved]
    repair = _Repair(mesh, positions, include_folds=sliding is not None)
    if not repair.is_invalid.any():
        return vertices
    if sliding is not None:
        is_sliding = np.zeros(len(positions), bool)
        is_sliding[moved_indices] = sliding.is_sliding[is_moved]
        repair.relax_vertices(SlidingConstraint(is_sliding, sliding.project_points))
    repair.adjust_displacements()
    repaired = vertices.copy()
    repaired[is_moved] = repair.positions[moved_indices]
    return repaired


class _Repair:
    """The deformed `positions` of the welded `mesh`, and the vertices of its invalid faces."""

    def __init__(self, mesh: Surface, positions: FloatArray, include_folds: bool) -> None:
        self._mesh, self._include_folds, self.positions = mesh, include_folds, positions
        self._is_movable = (positions != mesh.vertices).any(axis=1)
        self._find_invalid_vertices(self._is_movable)

    def relax_vertices(self, sliding: SlidingConstraint) -> None:
        """Untangle the intersecting and the folded faces along the surface of `sliding`."""
        faces = self._mesh.faces
        is_sliding = sliding.is_sliding & ~adjacency.find_boundary_vertices(
            faces, len(self.positions)
        )
        for ring_count in _RELAXATION_RING_COUNTS:
            if not (is_seed := self._is_tangled & is_sliding).any():
                break
            is_selected = adjacency.dilate_vertices(faces, is_seed, ring_count) & is_sliding
            positions = adjacency.smooth_vertex_values(
                self.positions, faces, is_selected, 3 * (ring_count + 1) ** 2
            )
            positions[is_selected] = sliding.project_points(positions[is_selected])
            self._update_positions(positions)
        self._include_folds = False  # A fold does not justify leaving the surface.
        self._update_positions(self.positions)

    def adjust_displacements(self) -> None:
        """Apply the remaining steps until no face is invalid."""
        steps: list[Callable[[], FloatArray]] = [
            *[partial(self._correct_flips, rings) for rings in _CORRECTION_RING_COUNTS],
            *[partial(self._smooth_displacements, rings) for rings in _SMOOTHING_RING_COUNTS],
            *[self._reduce_displacements] * _REDUCTION_STEP_COUNT,
        ]
        for step in chain(steps, repeat(self._remove_displacements)):
            if not self.is_invalid.any():
                return
            self._update_positions(step())

    def _select_movable_vertices(self, ring_count: int) -> BoolArray:
        is_near = adjacency.dilate_vertices(self._mesh.faces, self.is_invalid, ring_count)
        return is_near & self._is_movable

    def _correct_flips(self, ring_count: int, positions: FloatArray | None = None) -> FloatArray:
        positions = self.positions.copy() if positions is None else positions
        is_selected, faces = self._select_movable_vertices(ring_count), self._mesh.faces
        incident_faces = faces[adjacency.find_incident_faces(faces, is_selected)]
        flips.correct_flipped_faces(self._mesh.vertices, positions, incident_faces, is_selected)
        return positions

    def _smooth_displacements(self, ring_count: int) -> FloatArray:
        is_selected, original = self._select_movable_vertices(ring_count), self._mesh.vertices
        displacements = adjacency.smooth_vertex_values(
            self.positions - original, self._mesh.faces, is_selected, 2 * (ring_count + 1)
        )
        positions = np.where(is_selected[:, None], original + displacements, self.positions)
        return self._correct_flips(1, positions)

    def _reduce_displacements(self) -> FloatArray:
        from scipy.spatial import KDTree

        displacements = self.positions - self._mesh.vertices
        is_seed = self._select_movable_vertices(0)
        tree = KDTree(self._mesh.vertices[is_seed])
        # The radius grows with the displacement, so that the reduction's gradient flips no face.
        radii_mm = _MIN_REDUCTION_RADIUS_MM + np.linalg.norm(displacements[is_seed], axis=1)
        distances_mm, nearest_indices = tree.query(
            self._mesh.vertices[self._is_movable], distance_upper_bound=radii_mm.max()
        )
        relative_distances = distances_mm / radii_mm.take(nearest_indices, mode="clip")
        reductions = np.zeros(len(displacements))
        reductions[self._is_movable] = (1 - relative_distances**2).clip(0) ** 2
        positions = self.positions - _REDUCTION_PER_STEP * reductions[:, None] * displacements
        return self._correct_flips(1, positions)

    def _remove_displacements(self) -> FloatArray:
        is_selected = self._select_movable_vertices(1)
        return np.where(is_selected[:, None], self._mesh.vertices, self.positions)

    def _update_positions(self, positions: FloatArray) -> None:
        is_stale = self.is_invalid | (positions != self.positions).any(axis=1)
        self.positions = positions
        self._find_invalid_vertices(is_stale)

    def _find_invalid_vertices(self, is_stale: BoolArray) -> None:
        """Test the faces with a vertex in `is_stale`. All others must be known to be valid."""
        faces = self._mesh.faces
        is_query = adjacency.find_incident_faces(faces, is_stale & self._is_movable)
        query_faces = faces[is_query]
        is_flipped = flips.find_flipped_faces(self._mesh.vertices, self.positions, query_faces)
        pairs = intersections.find_intersecting_pairs(
            Surface(self.positions, faces), is_query, self._include_folds
        )
        is_new = ~intersections.compute_intersection_mask(self._mesh, pairs, self._include_folds)
        if is_new.any():
            is_new &= ~intersections.compute_seam_mask(self._mesh, pairs)
        vertex_count = len(self.positions)
        self._is_tangled = adjacency.find_used_vertices(faces[pairs[is_new]], vertex_count)
        self.is_invalid = self._is_tangled | adjacency.find_used_vertices(
            query_faces[is_flipped], vertex_count
        )

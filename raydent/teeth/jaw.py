"""Extract teeth from a scan: a single tooth, or the labeled segments of a jaw."""

from dataclasses import dataclass

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io import ScanFile
from raydent.geometry.mesh_io.labels import ToothLabels
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray, Surface
from raydent.geometry.weld import weld_vertices
from raydent.teeth.fdi import FdiNumber, Side
from raydent.teeth.template import apply_smoothstep

_TAPER_WIDTH_MM = 1.0
_JAW_SIZE_RANGE_MM = (40, 150)  # Bounding-box diagonals, from a few teeth to a whole arch.
_FDI_NUMBERS = [10 * quadrant + position for quadrant in range(1, 9) for position in range(1, 9)]
_LABEL_MISMATCH_MESSAGE = "has labels that do not match its mesh"


@dataclass(frozen=True, eq=False)
class ToothSegment:
    """One tooth of a scan, in the scan's frame."""

    surface: Surface
    tooth: FdiNumber | None  # Known from a jaw's labels, or from the user.
    vertex_indices: IndexArray  # The indices of its vertices in the whole scan.
    displacement_weights: FloatArray  # Per vertex: 1, tapering to 0 where the tooth joins the jaw.

    @property
    def side(self) -> Side | None:
        """The patient's right or left, or None if the tooth number is unknown."""
        return self.tooth.side if self.tooth else None


def is_jaw(file: ScanFile) -> bool:
    """Return whether `file` has at least two distinct labels."""
    return file.labels is not None and bool(np.ptp(file.labels.values))


def build_single_tooth_segment(scan: Surface, tooth: FdiNumber | None) -> ToothSegment:
    """Wrap all of `scan` as one segment. Raises `ScanError` if it is the size of a jaw."""
    used_vertices = scan.vertices[~scan.find_unused_vertices()]
    extent = np.diff(np.quantile(used_vertices, [0.02, 0.98], axis=0), axis=0)
    if _JAW_SIZE_RANGE_MM[0] < (size_mm := np.linalg.norm(extent)) < _JAW_SIZE_RANGE_MM[1]:
        raise ScanError(
            f"is {size_mm:.0f} mm across: it must be a single tooth in millimetres, or a jaw "
            "with labels (a Teeth3DS .json of the same name, or a VTP array called Label)"
        )
    return ToothSegment(scan, tooth, np.arange(len(scan.vertices)), np.ones(len(scan.vertices)))


class Jaw:
    """A labeled jaw. `is_upper` identifies the arch if its teeth are numbered from 1 to 14.

    Raises `ScanError` if `file` is not a mesh, or its labels are inconsistent with the mesh.
    """

    def __init__(self, file: ScanFile, is_upper: bool) -> None:
        if file.labels is None or file.surface.is_cloud:
            raise ScanError("has labels but no faces: a jaw must be a mesh")
        self._surface = file.surface
        self._points, welded_indices = weld_vertices(file.surface.vertices)
        self._faces = welded_indices[file.surface.faces]
        labels = _compute_face_labels(file.labels, file.surface.faces)
        self._is_in_main_component = _find_largest_components(self._faces, labels)
        max_face_labels = (
            labels if file.labels.is_per_face else file.labels.values[file.surface.faces].max(1)
        )
        if (
            np.count_nonzero(labels[self._is_in_main_component])
            <= np.count_nonzero(max_face_labels) / 2
        ):
            raise ScanError(
                f"{_LABEL_MISMATCH_MESSAGE}: they are scattered, as if for another vertex order"
            )
        centroids = self._points[self._faces].mean(axis=1)
        self._labels = _convert_to_fdi(labels, centroids, is_upper)

    def extract_segment(self, tooth: FdiNumber) -> ToothSegment | None:
        """Return the largest connected component labeled `tooth`, or None if the label is absent.

        Raises `ScanError` if that component has under 70% of the labeled faces.
        """
        from scipy.spatial import KDTree

        has_label = self._labels == tooth.number
        if not has_label.any():
            return None
        is_selected = has_label & self._is_in_main_component
        if is_selected.sum() < 0.7 * has_label.sum():
            raise ScanError(f"{_LABEL_MISMATCH_MESSAGE}: tooth {tooth} is in several pieces")
        vertex_indices, faces = np.unique(self._surface.faces[is_selected], return_inverse=True)
        vertices = self._surface.vertices[vertex_indices]
        is_outside_vertex = np.zeros(len(self._points), bool)
        is_outside_vertex[self._faces[~is_selected]] = True
        boundary_points = self._points[
            np.unique(self._faces[is_selected][is_outside_vertex[self._faces[is_selected]]])
        ]
        weights = apply_smoothstep(KDTree(boundary_points).query(vertices)[0] / _TAPER_WIDTH_MM)
        return ToothSegment(Surface(vertices, faces.reshape(-1, 3)), tooth, vertex_indices, weights)


def extract_tooth_segments(
    file: ScanFile, tooth: FdiNumber | None, default_tooth: FdiNumber
) -> list[ToothSegment]:
    """Return a single-tooth `file` whole, or a jaw's `tooth` on each side that has it.

    For a jaw, `default_tooth` applies if `tooth` is None. Raises `ScanError` if both are absent.
    """
    if not is_jaw(file):
        return [build_single_tooth_segment(file.surface, tooth)]
    right, left = ((tooth or default_tooth).to_side(side) for side in ("right", "left"))
    jaw = Jaw(file, right.is_upper)
    if segments := [
        segment for segment in (jaw.extract_segment(right), jaw.extract_segment(left)) if segment
    ]:
        return segments
    raise ScanError(f"has neither tooth {right} nor {left} among its labels")


def extract_tooth_surface(file: ScanFile, tooth: FdiNumber | None) -> Surface:
    """Return a single-tooth `file` whole, or exactly `tooth` of a jaw.

    Raises `ScanError` for a jaw if `tooth` is None or absent from its labels.
    """
    if not is_jaw(file):
        return build_single_tooth_segment(file.surface, tooth).surface
    if tooth is None:
        raise ScanError("is a jaw: say which tooth with --tooth")
    if segment := Jaw(file, tooth.is_upper).extract_segment(tooth):
        return segment.surface
    raise ScanError(f"has no tooth {tooth} among its labels")


def _compute_face_labels(labels: ToothLabels, faces: IndexArray) -> IndexArray:
    """Return one label per face: 0 unless all its vertices have the same label."""
    if labels.is_per_face:
        return labels.values
    corner_labels = labels.values[faces]
    return np.where(np.ptp(corner_labels, axis=1) == 0, corner_labels[:, 0], 0)


def _find_unique_labels(labels: IndexArray) -> IndexArray:
    return np.flatnonzero(np.bincount(labels))


def _find_largest_components(faces: IndexArray, labels: IndexArray) -> BoolArray:
    """Return the mask of the faces in each label's largest connected component."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # A vertex that two teeth share becomes one graph node per tooth.
    keys, nodes = np.unique(faces * 100 + labels[:, None], return_inverse=True)
    nodes = nodes.reshape(-1, 3)
    edges = (nodes[:, :2].ravel(), nodes[:, 1:].ravel())
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(keys), len(keys)))
    components = connected_components(graph, directed=False)[1][nodes[:, 0]]
    largest = [
        np.bincount(components[labels == label]).argmax() for label in _find_unique_labels(labels)
    ]
    return np.isin(components, largest)


def _convert_to_fdi(labels: IndexArray, centroids: FloatArray, is_upper: bool) -> IndexArray:
    tooth_labels = np.setdiff1d(_find_unique_labels(labels), [0])
    if np.isin(tooth_labels, _FDI_NUMBERS).all():
        return labels
    if tooth_labels.max() > 14:
        raise ScanError("has labels that are neither FDI numbers nor 1 to 14 along the arch")
    # Upper jaws are numbered from the patient's right. Lower jaws occur in both directions.
    is_clockwise = _is_numbered_clockwise(labels, centroids, tooth_labels)
    if is_upper and not is_clockwise:
        raise ScanError("has labels 1 to 14 that do not run from 17 to 27: is it a lower jaw?")
    first_quadrant, second_quadrant = (
        (10, 20) if is_upper else (30, 40) if is_clockwise else (40, 30)
    )
    return np.r_[0, first_quadrant + np.arange(7, 0, -1), second_quadrant + np.arange(1, 8)][labels]


def _is_numbered_clockwise(labels: IndexArray, centroids: FloatArray, teeth: IndexArray) -> bool:
    """Return whether the labels increase clockwise in the occlusal view."""
    from scipy.spatial import KDTree

    if len(teeth) < 5 or labels.all():
        raise ScanError("has labels 1 to 14, but too few teeth or no gum to determine the side")
    arch = np.array([centroids[labels == tooth].mean(axis=0) for tooth in teeth])
    gum = centroids[labels == 0]
    apical_direction = (gum[KDTree(gum).query(arch, min(200, len(gum)))[1]] - arch[:, None]).mean(
        (0, 1)
    )
    arch -= arch.mean(axis=0)
    return bool(np.cross(arch, np.roll(arch, -1, axis=0)).sum(axis=0) @ apical_direction > 0)

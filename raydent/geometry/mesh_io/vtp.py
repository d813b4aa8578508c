"""VTK PolyData, in which MeshSegNet, 3D Slicer and ParaView store labeled jaws."""

import lzma
import zlib
from dataclasses import dataclass
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.labels import ToothLabels
from raydent.geometry.mesh_io.normals import VertexNormals, combine_normals
from raydent.geometry.mesh_io.polygons import (
    get_polygon_indices,
    triangulate_polygons,
    triangulate_strips,
)
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.vtk_xml import VtkXml
from raydent.geometry.surface import FloatArray, IndexArray, Surface, check_element_count

_PARSE_ERRORS = (ParseError, ValueError, LookupError, OverflowError, zlib.error, lzma.LZMAError)
_MAX_NORMAL_ARRAYS = 2  # Per section. Bounds the memory that a file can allocate.
_CELL_TYPES = ("Verts", "Lines", "Polys", "Strips")  # In the order of the rows of CellData.


@dataclass(frozen=True, eq=False)
class _VtpBuffer:
    """The concatenated values of the points array and of each array of normals."""

    file: VtkXml
    elements: list[Element]
    values: FloatArray
    end_offsets: IndexArray  # Of each element's array in `values`.

    def read_numbers(self, offsets: IndexArray) -> FloatArray:
        return self.values[offsets]

    def replace_numbers(self, offsets: IndexArray, values: FloatArray) -> bytes:
        if len(offsets) == 0:
            return self.file.data
        new_values = self.values.copy()
        new_values[offsets] = values
        arrays = np.split(new_values, self.end_offsets[:-1])
        return self.file.replace_arrays(dict(zip(self.elements, arrays, strict=True)))


def parse_vtp(data: bytes) -> ScanFile:
    """Parse the VTP file `data`, with its tooth labels if any. Raises `ScanError` if invalid."""
    try:
        return _parse_poly_data(VtkXml(data))
    except ScanError:
        raise
    except _PARSE_ERRORS as error:
        raise ScanError(f"is truncated, damaged or not a VTP file ({error!s:.80})") from None


def _parse_poly_data(file: VtkXml) -> ScanFile:
    pieces = file.root.findall("PolyData/Piece")
    if len(pieces) != 1:
        raise ScanError(f"must hold one piece of PolyData, not {len(pieces)}")
    piece = pieces[0]
    point_count = int(piece.attrib["NumberOfPoints"])
    if point_count == 0:
        raise ScanError("is empty: it holds no points")
    check_element_count(point_count, "vertices")
    check_element_count(int(piece.get("NumberOfPolys", 0)), "faces")
    points = piece.findall("Points/DataArray")[0]
    if not points.attrib["type"].startswith("Float"):
        raise ScanError("has points that are not of type Float32 or Float64")
    faces, cell_indices = _read_faces(file, piece)
    point_normals = _find_normal_arrays(piece, "PointData")
    cell_normals = _find_normal_arrays(piece, "CellData") if len(faces) else []
    elements = [points, *point_normals, *cell_normals]
    row_counts = [point_count] * (1 + len(point_normals))
    row_counts += [_count_cells(piece, *_CELL_TYPES)] * len(cell_normals)
    arrays = [
        file.read_array(element).reshape(row_count, 3).astype(float)
        for element, row_count in zip(elements, row_counts, strict=True)
    ]
    surface = Surface.from_arrays(arrays[0], faces)
    end_rows = np.cumsum(row_counts)
    buffer = _VtpBuffer(file, elements, np.concatenate(arrays).ravel(), 3 * end_rows)
    offsets = np.split(np.arange(buffer.values.size).reshape(-1, 3), end_rows[:-1])
    normals = [
        VertexNormals(buffer, indices, cell_indices[:, None] if element in cell_normals else None)
        for element, indices in zip(elements[1:], offsets[1:], strict=True)
    ]
    labels = _read_labels(file, piece, point_count, cell_indices)
    return ScanFile(surface, buffer, offsets[0], combine_normals(normals), labels=labels)


def _find_arrays(piece: Element, section: str, *names: str) -> list[Element]:
    arrays = piece.findall(f"{section}/DataArray")
    return [array for array in arrays if array.get("Name", "").lower() in names]


def _find_normal_arrays(piece: Element, section: str) -> list[Element]:
    """Return the float arrays called Normals, or named by the section's `Normals` attribute."""
    declared_names = [
        element.attrib["Normals"].lower() for element in piece.findall(f"{section}[@Normals]")
    ]
    return [
        array
        for array in _find_arrays(piece, section, "normals", *declared_names)[:_MAX_NORMAL_ARRAYS]
        if array.get("NumberOfComponents") == "3" and array.attrib["type"].startswith("Float")
    ]


def _count_cells(piece: Element, *cell_types: str) -> int:
    return sum(int(piece.get(f"NumberOf{cell_type}", 0)) for cell_type in cell_types)


def _read_faces(file: VtkXml, piece: Element) -> tuple[IndexArray, IndexArray]:
    """Return the triangles, and each one's row in CellData."""
    corners, sizes = _read_cells(file, piece, "Polys")
    strip_faces, strip_indices = triangulate_strips(*_read_cells(file, piece, "Strips"))
    faces = np.r_[triangulate_polygons(corners, sizes), strip_faces]
    cell_indices = np.r_[get_polygon_indices(sizes), len(sizes) + strip_indices]
    return faces, _count_cells(piece, "Verts", "Lines") + cell_indices


def _read_cells(file: VtkXml, piece: Element, cell_type: str) -> tuple[IndexArray, IndexArray]:
    count = _count_cells(piece, cell_type)
    if count == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    corners, ends = (
        file.read_array(_find_arrays(piece, cell_type, name)[0]).astype(np.int64)
        for name in ("connectivity", "offsets")
    )
    if len(ends) != count or ends[-1] != len(corners):
        raise ValueError(f"its {cell_type} arrays do not match NumberOf{cell_type}={count}")
    return corners, np.diff(ends, prepend=0)


def _read_labels(
    file: VtkXml, piece: Element, point_count: int, cell_indices: IndexArray
) -> ToothLabels | None:
    for array in _find_arrays(piece, "CellData", "label", "labels"):
        first_row = _count_cells(piece, "Verts", "Lines")
        face_count = _count_cells(piece, "Polys", "Strips")
        labels = ToothLabels.from_array(
            file.read_array(array)[first_row:], face_count, is_per_face=True
        )
        return ToothLabels(labels.values[cell_indices - first_row], is_per_face=True)
    for array in _find_arrays(piece, "PointData", "label", "labels"):
        return ToothLabels.from_array(file.read_array(array), point_count)
    return None

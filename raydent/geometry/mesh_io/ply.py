"""PLY, as text or in either byte order."""

from typing import Literal

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.normals import VertexNormals, combine_normals
from raydent.geometry.mesh_io.number_buffer import BinaryBuffer, create_unaligned_view
from raydent.geometry.mesh_io.ply_binary import parse_binary_tables
from raydent.geometry.mesh_io.ply_header import PlyColumn, PlyTables, parse_header
from raydent.geometry.mesh_io.ply_text import parse_text_tables
from raydent.geometry.mesh_io.polygons import (
    concatenate_ranges,
    get_polygon_indices,
    triangulate_polygons,
    triangulate_strips,
)
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.tokenizer import TokenizedText
from raydent.geometry.surface import IndexArray, Surface, check_element_count


def parse_ply(data: bytes) -> ScanFile:
    """Parse the PLY file `data`. Raises `ScanError` if it is invalid."""
    header = parse_header(data)
    tokens = TokenizedText(data) if header.is_text else None
    tables = (
        parse_binary_tables(data, header) if tokens is None else parse_text_tables(tokens, header)
    )
    if not any(element.name == "vertex" and element.count for element in header.elements):
        raise ScanError("is empty: it holds no points")
    coordinate_columns = _find_float_columns(tables["vertex"], ("x", "y", "z"))
    if not coordinate_columns:
        raise ScanError("has no vertex properties x, y and z of type float or double")
    faces, polygon_indices = _read_faces(data, tokens, tables)
    vertex_normals = _find_normal_columns(tables["vertex"])
    face_normals = _find_normal_columns(tables["face"]) if (polygon_indices >= 0).any() else []
    buffer = tokens or _create_binary_buffer(
        data, coordinate_columns + vertex_normals + face_normals
    )
    offsets = _stack_offsets(coordinate_columns)
    if tokens:
        tokens.detect_decimal_mark(offsets)
    surface = Surface.from_arrays(buffer.read_numbers(offsets), faces)
    normals = [
        VertexNormals(buffer, _stack_offsets(columns), normal_indices)
        for columns, normal_indices in [
            (vertex_normals, None),
            (face_normals, polygon_indices[:, None]),
        ]
        if columns
    ]
    return ScanFile(surface, buffer, offsets, combine_normals(normals))


def serialize_ply(surface: Surface, precision: Literal["float", "double"] = "float") -> bytes:
    """Return `surface` as a binary PLY file. Coordinates of type float resolve 0.0001 mm up to 1 m.

    trimesh writes the same records, but is about 8 times slower on a tooth.
    """
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(surface.vertices)}"]
    lines += [f"property {precision} {axis}" for axis in "xyz"]
    if not surface.is_cloud:
        lines += [f"element face {len(surface.faces)}", "property list uchar int vertex_indices"]
    faces = np.empty(len(surface.faces), [("size", "u1"), ("corners", "<i4", 3)])
    faces["size"], faces["corners"] = 3, surface.faces
    header = "\n".join([*lines, "end_header\n"]).encode()
    vertices = surface.vertices.astype({"float": "<f4", "double": "<f8"}[precision])
    return header + vertices.tobytes() + faces.tobytes()


def _find_float_columns(table: dict[str, PlyColumn], names: tuple[str, ...]) -> list[PlyColumn]:
    """Return the columns `names`, or [] unless all are scalar floats: integers would round."""
    columns = [table[name] for name in names if name in table]
    float_columns = [
        column for column in columns if column.dtype.kind == "f" and column.lengths is None
    ]
    return float_columns if len(float_columns) == len(names) else []


def _find_normal_columns(table: dict[str, PlyColumn]) -> list[PlyColumn]:
    return _find_float_columns(table, ("nx", "ny", "nz")) or _find_float_columns(
        table, ("normal_x", "normal_y", "normal_z")
    )


def _stack_offsets(columns: list[PlyColumn]) -> IndexArray:
    return np.stack([column.offsets for column in columns], axis=1)


def _create_binary_buffer(data: bytes, columns: list[PlyColumn]) -> BinaryBuffer:
    default_dtype = columns[0].dtype
    # There are only two float types, so all the exceptions have the same dtype.
    other_columns = [column for column in columns if column.dtype != default_dtype]
    return BinaryBuffer(
        data,
        default_dtype,
        {other_columns[0].dtype: _stack_offsets(other_columns)} if other_columns else {},
    )


def _read_faces(
    data: bytes, tokens: TokenizedText | None, tables: PlyTables
) -> tuple[IndexArray, IndexArray]:
    """Return the triangles, and each one's row in the `face` element: -1 if it is from a strip."""
    corners, sizes = _read_vertex_lists(data, tokens, tables.get("face"))
    faces, polygon_indices = triangulate_polygons(corners, sizes), get_polygon_indices(sizes)
    strip_faces, _ = triangulate_strips(*_read_vertex_lists(data, tokens, tables.get("tristrips")))
    if len(strip_faces) == 0:
        return faces, polygon_indices
    return np.r_[faces, strip_faces], np.r_[polygon_indices, np.full(len(strip_faces), -1)]


def _read_vertex_lists(
    data: bytes, tokens: TokenizedText | None, table: dict[str, PlyColumn] | None
) -> tuple[IndexArray, IndexArray]:
    """Return an element's concatenated `vertex_indices` lists, and the length of each."""
    if not table or not any(len(column.offsets) for column in table.values()):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    column = table.get("vertex_indices") or table.get("vertex_index")
    if column is None or column.lengths is None:
        raise ScanError("has faces without a list called vertex_indices")
    check_element_count(int(column.lengths.sum()) - 2 * len(column.lengths), "faces")
    if tokens is None:
        offsets = concatenate_ranges(column.offsets, column.lengths, column.dtype.itemsize)
        corners = create_unaligned_view(data, column.dtype)[offsets]
    else:
        corners = tokens.read_integers(concatenate_ranges(column.offsets, column.lengths))
    return corners, column.lengths

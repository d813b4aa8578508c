"""STL, binary and text. It has no shared vertices, so equal corners are welded."""

import re

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.normals import FacetNormals
from raydent.geometry.mesh_io.number_buffer import BinaryBuffer, NumberBuffer
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.tokenizer import TokenizedText
from raydent.geometry.surface import IndexArray, Surface
from raydent.geometry.weld import weld_vertices

_HEADER_BYTES = 84
_FACET_BYTES = 50


def is_text_stl(data: bytes) -> bool:
    """Return whether the STL file `data` is text rather than binary."""
    # Binary files often begin with "solid" too, but their facet count always holds a zero byte.
    header = data[:_HEADER_BYTES]
    return b"\0" not in header and bool(re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid", header))


def parse_stl(data: bytes) -> ScanFile:
    """Parse the STL file `data`. Raises `ScanError` if it is invalid."""
    buffer, coordinate_offsets, normal_offsets = (
        _parse_text_stl(data) if is_text_stl(data) else _parse_binary_stl(data)
    )
    vertices, row_vertex_indices = weld_vertices(buffer.read_numbers(coordinate_offsets))
    surface = Surface.from_arrays(vertices, row_vertex_indices.reshape(-1, 3))
    return ScanFile(
        surface, buffer, coordinate_offsets, FacetNormals(normal_offsets), row_vertex_indices
    )


def _parse_binary_stl(data: bytes) -> tuple[NumberBuffer, IndexArray, IndexArray]:
    if len(data) < _HEADER_BYTES:
        raise ScanError("is truncated, or not an STL file: it is shorter than an STL header")
    facet_count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    expected_size = _HEADER_BYTES + facet_count * _FACET_BYTES
    if len(data) != expected_size:
        cause = "truncated" if len(data) < expected_size else "padded"
        raise ScanError(
            f"is {cause}, or not an STL file: its header declares {facet_count:,} triangles "
            f"in {expected_size:,} bytes, and it has {len(data):,}"
        )
    facet_offsets = np.arange(_HEADER_BYTES, expected_size, _FACET_BYTES, dtype=np.int32)
    offsets = np.add.outer(facet_offsets, np.arange(0, 48, 4, dtype=np.int32))
    return BinaryBuffer(data, np.dtype("<f4")), offsets[:, 3:].reshape(-1, 3), offsets[:, :3]


def _parse_text_stl(data: bytes) -> tuple[NumberBuffer, IndexArray, IndexArray]:
    tokens = TokenizedText(data)
    if not re.match(
        rb"(?i)end ?solid", data[tokens.token_offsets[tokens.first_token_indices[-1]] :]
    ):
        raise ScanError("is truncated or padded: its last line is not 'endsolid'")
    facet_lines, vertex_lines = (
        tokens.find_keyword_lines(b"facet"),
        tokens.find_keyword_lines(b"vertex"),
    )
    sizes = np.diff(np.searchsorted(vertex_lines, facet_lines), append=len(vertex_lines))
    tokens.reject_invalid_tokens(
        sizes != 3,
        tokens.first_token_indices[facet_lines],
        "starts a facet without exactly three vertices",
    )
    if len(vertex_lines) != 3 * len(facet_lines):
        raise tokens.make_line_error(
            tokens.first_token_indices[vertex_lines[0]], "has a vertex outside any facet"
        )
    coordinates = tokens.get_token_indices(vertex_lines, range(1, 4))
    tokens.detect_decimal_mark(coordinates)
    return tokens, coordinates, tokens.get_token_indices(facet_lines, range(2, 5))

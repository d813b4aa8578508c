"""Geomview's OFF, as text, with the variants that add colors, normals or texture coordinates."""

import re

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.normals import VertexNormals
from raydent.geometry.mesh_io.polygons import concatenate_ranges, triangulate_polygons
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.tokenizer import (
    COMMENT_START_PATTERN,
    TokenizedText,
    check_line_count,
)
from raydent.geometry.surface import Surface, check_element_count


def parse_off(data: bytes) -> ScanFile:
    """Parse the OFF file `data`. Raises `ScanError` if it is invalid."""
    tokens = TokenizedText(data, ignore_pattern=COMMENT_START_PATTERN + rb"[^\r\n]*")
    first_token = tokens.get_token(0) if len(tokens.token_offsets) else b""
    # Some writers leave no space between the keyword and the vertex count.
    keyword = re.fullmatch(rb"(?:st)?(c?n?|nc)off(\d{0,15})", first_token)
    if keyword:
        count_tokens = np.arange(1, 2 if keyword[2] else 3)
    elif first_token.isdigit() and tokens.line_token_counts[0] in (
        2,
        3,
    ):  # The keyword is optional.
        count_tokens = np.arange(2)
    else:
        raise ScanError("is not an OFF file: it begins with neither 'OFF' nor a line of counts")
    variant, attached_count = keyword.groups() if keyword else (b"", b"")
    if count_tokens[-1] >= len(tokens.token_offsets):
        raise ScanError("is truncated: it ends before the numbers of vertices and faces")
    counts = tokens.read_integers(count_tokens)
    tokens.reject_invalid_tokens(counts < 0, count_tokens, "has a negative count")
    vertex_count, face_count = int(attached_count or counts[0]), int(counts[-1])
    first_data_line = int(
        np.searchsorted(tokens.first_token_indices, count_tokens[-1], side="right")
    )
    check_line_count(len(tokens.first_token_indices) - first_data_line, vertex_count + face_count)

    check_element_count(vertex_count, "vertices")
    vertex_lines, face_lines = np.split(
        np.arange(first_data_line, len(tokens.first_token_indices)), [vertex_count]
    )
    coordinate_tokens = tokens.get_token_indices(vertex_lines, range(3))
    size_tokens = tokens.first_token_indices[face_lines]
    sizes = tokens.read_integers(size_tokens)
    is_invalid = (sizes < 0) | (sizes >= tokens.line_token_counts[face_lines])
    tokens.reject_invalid_tokens(
        is_invalid, size_tokens, "has a face with corners missing (truncated?)"
    )
    faces = triangulate_polygons(
        tokens.read_integers(concatenate_ranges(size_tokens + 1, sizes)), sizes
    )
    tokens.detect_decimal_mark(coordinate_tokens)
    normals = None
    if b"n" in variant:
        normals = VertexNormals(tokens, tokens.get_token_indices(vertex_lines, range(3, 6)))
    return ScanFile(
        Surface.from_arrays(tokens.read_numbers(coordinate_tokens), faces),
        tokens,
        coordinate_tokens,
        normals,
    )

"""Wavefront OBJ. Only `v`, `vn` and `f` lines are read; material files are never opened."""

import numpy as np

from raydent.geometry.mesh_io.normals import VertexNormals
from raydent.geometry.mesh_io.polygons import concatenate_ranges, triangulate_polygons
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.tokenizer import COMMENT_START_PATTERN, TokenizedText
from raydent.geometry.surface import IndexArray, Surface, check_element_count

_COMMENT_OR_CONTINUATION = COMMENT_START_PATTERN + rb"[^\r\n]*|\\(?:\r\n?|\n)"


def parse_obj(data: bytes) -> ScanFile:
    """Parse the OBJ file `data`. Raises `ScanError` if it is invalid."""
    tokens = TokenizedText(data, ignore_pattern=_COMMENT_OR_CONTINUATION, separators=b"/")
    check_element_count(len(point_lines := tokens.find_keyword_lines(b"v")), "vertices")
    coordinate_tokens = tokens.get_token_indices(point_lines, range(1, 4))
    normal_tokens = tokens.get_token_indices(tokens.find_keyword_lines(b"vn"), range(1, 4))
    face_lines = tokens.find_keyword_lines(b"f")
    fields = concatenate_ranges(
        tokens.first_token_indices[face_lines] + 1, tokens.line_token_counts[face_lines] - 1
    )

    # A corner is `v`, `v/vt`, `v//vn` or `v/vt/vn`, so the slashes before a field give its role.
    is_slash = np.frombuffer(data, np.uint8) == ord("/")
    is_vertex = ~is_slash[tokens.token_offsets[fields] - 1]
    is_normal = ~is_vertex & (is_slash[tokens.token_offsets[fields] - 2] | ~np.roll(is_vertex, 1))
    corners = fields[is_vertex]
    sizes = np.diff(
        np.searchsorted(corners, tokens.first_token_indices[face_lines]), append=len(corners)
    )
    faces = triangulate_polygons(_resolve_indices(tokens, corners, coordinate_tokens), sizes)
    tokens.detect_decimal_mark(coordinate_tokens)
    surface = Surface.from_arrays(tokens.read_numbers(coordinate_tokens), faces)

    if len(normal_tokens) and len(corners) and is_normal.any():
        normal_indices = np.full(len(corners), -1)
        normal_indices[np.cumsum(is_vertex)[is_normal] - 1] = _resolve_indices(
            tokens, fields[is_normal], normal_tokens
        )
        normal_indices[(normal_indices < 0) | (normal_indices >= len(normal_tokens))] = -1
        stored_normals = VertexNormals(
            tokens, normal_tokens, triangulate_polygons(normal_indices, sizes)
        )
        return ScanFile(surface, tokens, coordinate_tokens, stored_normals)
    is_per_vertex = len(normal_tokens) == len(coordinate_tokens)
    return ScanFile(
        surface,
        tokens,
        coordinate_tokens,
        VertexNormals(tokens, normal_tokens) if is_per_vertex else None,
    )


def _resolve_indices(
    tokens: TokenizedText, references: IndexArray, targets: IndexArray
) -> IndexArray:
    """Return 0-based indices. OBJ's are 1-based or, if negative, relative to the latest target."""
    indices = tokens.read_integers(references)
    return np.where(indices < 0, np.searchsorted(targets[:, 0], references) + indices, indices - 1)

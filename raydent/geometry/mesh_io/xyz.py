"""XYZ: a table of points with no standard, so its layout is inferred from its content."""

import re

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io.normals import VertexNormals
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.tokenizer import (
    COMMENT_START_PATTERN,
    TokenizedText,
    check_line_count,
    is_number,
)
from raydent.geometry.surface import IndexArray, Surface, check_element_count

# A spreadsheet's #VALUE! or #N/A is a corrupt point, not a comment.
_COMMENT_PATTERN = COMMENT_START_PATTERN + rb"(?![A-Z/0]{3,5}[!?]|N/A)[^\r\n]*|//[^\r\n]*"
_MAX_HEADER_LINES = 30
_MAX_COLUMNS_SEARCHED = 16


def parse_xyz(data: bytes) -> ScanFile:
    """Parse the XYZ file `data`. Raises `ScanError` if it is invalid or its layout is ambiguous."""
    decimal_comma = _has_decimal_commas(data)
    separators = b';"' if decimal_comma else b';",'
    tokens = TokenizedText(
        data, ignore_pattern=_COMMENT_PATTERN, separators=separators, decimal_comma=decimal_comma
    )
    lines = _find_point_lines(tokens)
    check_element_count(len(lines), "vertices")
    columns = _find_coordinate_columns(tokens, lines)
    coordinate_tokens = tokens.get_token_indices(lines, columns)
    surface = Surface.from_arrays(tokens.read_numbers(coordinate_tokens))
    return ScanFile(
        surface,
        tokens,
        coordinate_tokens,
        _find_normals(tokens, lines, last_axis_column=max(columns)),
    )


def _has_decimal_commas(data: bytes) -> bool:
    """Return whether commas between digits are decimal marks: another separator is present."""
    tail = re.sub(_COMMENT_PATTERN, b"", data[-4096:]).splitlines()[len(data) > 4096 :]
    # Ignore non-numeric text: a title or a column of labels may have any punctuation.
    rows = b"\n".join(re.sub(rb"[a-df-zA-DF-Z].*", b"", row) for row in tail)
    if not (re.search(rb"\d,\d", rows) and re.search(rb'\d[ \t;"]+[-+\d]', rows)):
        return False
    if b"." in rows:
        raise ScanError(
            "is ambiguous: its commas could be decimal marks or separators; "
            "use one separator and one decimal mark throughout"
        )
    return True


def _find_point_lines(tokens: TokenizedText) -> IndexArray:
    """Return the lines after any titles, column names and count. All must have equal length."""
    line_count = len(tokens.first_token_indices)
    if line_count == 0:
        raise ScanError("is empty: it holds no points")
    declared_count = None
    for start in range(min(line_count, _MAX_HEADER_LINES)):
        first_token, column_count = (
            tokens.first_token_indices[start],
            tokens.line_token_counts[start],
        )
        is_numeric = [
            is_number(tokens.get_token(first_token + i)) for i in range(min(column_count, 3))
        ]
        # Two suffice: a corrupt point must be rejected, not skipped as a title.
        if sum(is_numeric) >= 2:
            break
        if column_count == 1 and tokens.get_token(first_token).isdigit():
            declared_count = int(tokens.read_integers(np.array([first_token]))[0])
    else:
        raise ScanError("is not an XYZ file: it does not begin with lines of three numbers")
    if declared_count is not None:
        check_line_count(line_count - start, declared_count)
    lines = np.arange(start, line_count)
    cause = f"does not have {column_count} values as the first point does (truncated?)"
    tokens.reject_invalid_tokens(
        tokens.line_token_counts[lines] != column_count, tokens.first_token_indices[lines], cause
    )
    return lines


def _find_coordinate_columns(tokens: TokenizedText, lines: IndexArray) -> list[int]:
    """Return the columns that a header line names x, y and z, or else the first three."""
    column_count = tokens.line_token_counts[lines[0]]
    header_lines = tokens.data[
        : tokens.token_offsets[tokens.first_token_indices[lines[0]]]
    ].splitlines()
    for line in reversed(header_lines[-_MAX_HEADER_LINES:]):
        names = _parse_column_names(line[:4096])
        if {"x", "y", "z"} <= set(names):
            columns = [names.index(axis) for axis in "xyz"]
            if len(names) == column_count or columns == [0, 1, 2]:
                return columns
            if re.match(rb"\W*(#|//)", line):
                break  # A comment that mentions the axes need not be a list of columns.
            raise ScanError(f"is ambiguous: it names {len(names)} columns and has {column_count}")
    if column_count > 3 and len(lines) > 2:
        first_column = tokens.read_numbers(tokens.first_token_indices[lines])
        if first_column[0] in (0, 1) and (np.diff(first_column) == 1).all():
            raise ScanError(
                "is ambiguous: its first column could be x or a row number; "
                "add a header line that names the columns, such as 'id x y z'"
            )
    return [0, 1, 2]


def _parse_column_names(line: bytes) -> list[str]:
    text = line.decode("ascii", errors="ignore").lower()
    text = re.sub(r'\(.*?\)|\[.*?\]|_mm\b|["#/]', "", text)
    names = (
        re.split(r"[,;\t]", text.rstrip(",;\t ")) if re.search(r"[,;\t]", text) else text.split()
    )
    return [name.strip() for name in names]


def _find_normals(
    tokens: TokenizedText, lines: IndexArray, *, last_axis_column: int
) -> VertexNormals | None:
    """Return the first three columns after `last_axis_column` that hold unit vectors, if any."""
    for column in range(
        last_axis_column + 1, min(tokens.line_token_counts[lines[0]], _MAX_COLUMNS_SEARCHED) - 2
    ):
        normal_tokens = tokens.get_token_indices(lines, range(column, column + 3))
        try:
            vectors = tokens.read_numbers(normal_tokens)
        except ScanError:
            continue  # A column of text.
        # Writers store NaN or zeros where they could not estimate a normal.
        vectors = vectors[np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)]
        is_unit = np.abs(np.linalg.norm(vectors, axis=1) - 1) < 0.01
        # Pure red, green or blue has length 1 too, but nothing negative or fractional.
        if is_unit.sum() > 0.9 * len(vectors) and not np.isin(vectors, (0, 1)).all():
            return VertexNormals(tokens, normal_tokens)
    return None

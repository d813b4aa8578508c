"""Mark a translated scan as synthetic, in the comment or header that its format provides."""

import codecs
import re

from raydent.geometry.mesh_io.stl import is_text_stl

MARKER = b"SYNTHETIC scan by raydent"

_STL_HEADER_BYTES = 80
# Header fields that programs interpret: Materialise's default colors, and the coordinate system
# and units that 3D Slicer and others write.
_STL_HEADER_FIELD = rb"(?s)COLOR=.{4}|MATERIAL=.{12}|(?:SPACE|UNITS)=\w+"


def add_synthetic_marker(data: bytes, suffix: str) -> bytes:
    """Return the valid scan file `data` with `MARKER` in it, exactly once.

    XYZ is returned unchanged: it has no standard comment, and common readers fail on one.
    """
    if MARKER in data:
        return data
    match suffix:
        case ".ply":
            return _insert_line(data, rb"(?i)[\r\n][ \t]*format\b[^\r\n]*", b"comment " + MARKER)
        case ".off":  # Many readers require the keyword on the first line.
            return _insert_line(data, rb"[^\r\n]*", b"# " + MARKER)
        case ".obj":
            offset = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
            return data[:offset] + b"# " + MARKER + _find_line_ending(data) + data[offset:]
        case ".vtp":
            return re.sub(rb"(?=<VTKFile\b)", b"<!-- " + MARKER + b" -->\n", data, count=1)
        case ".stl" if is_text_stl(data):
            return re.sub(rb"(?i)solid[^\r\n]*", rb"\g<0> " + MARKER, data, count=1)
        case ".stl":
            return _mark_stl_header(data[:_STL_HEADER_BYTES]) + data[_STL_HEADER_BYTES:]
    return data


def _find_line_ending(data: bytes) -> bytes:
    match = re.search(rb"\r\n?|\n", data)
    return match[0] if match else b"\n"


def _insert_line(data: bytes, previous_line_pattern: bytes, line: bytes) -> bytes:
    insertion = _find_line_ending(data) + line
    return re.sub(previous_line_pattern, lambda match: match[0] + insertion, data, count=1)


def _mark_stl_header(header: bytes) -> bytes:
    """Prepend `MARKER`. If that truncates an interpreted field, drop the free text instead."""
    marked_header = (MARKER + b" " + header)[:_STL_HEADER_BYTES]
    fields = re.findall(_STL_HEADER_FIELD, header)
    if not all(field in marked_header for field in fields):
        marked_header = b" ".join([MARKER, *fields])[:_STL_HEADER_BYTES]
    return marked_header.ljust(_STL_HEADER_BYTES)

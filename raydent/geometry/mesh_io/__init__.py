"""Scan file I/O: STL, PLY, OBJ, OFF, XYZ and VTP.

Mesh libraries rebuild a file from the parts that they support, and merge or drop vertices. These
parsers record the offset of each coordinate, so that a translated scan is the input file with only
those numbers replaced.
"""

from raydent.geometry.mesh_io.loader import (
    MAX_SCAN_BYTES,
    SCAN_SUFFIXES,
    can_have_labels,
    find_label_file,
    parse_scan,
    read_scan,
)
from raydent.geometry.mesh_io.ply import serialize_ply
from raydent.geometry.mesh_io.scan_file import ScanFile
from raydent.geometry.mesh_io.synthetic_marker import add_synthetic_marker

__all__ = [
    "MAX_SCAN_BYTES",
    "SCAN_SUFFIXES",
    "ScanFile",
    "add_synthetic_marker",
    "can_have_labels",
    "find_label_file",
    "parse_scan",
    "read_scan",
    "serialize_ply",
]

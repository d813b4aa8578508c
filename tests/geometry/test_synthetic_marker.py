import codecs
import io

import numpy as np
import pytest
import trimesh

from raydent.geometry.mesh_io import add_synthetic_marker, parse_scan
from raydent.geometry.mesh_io.synthetic_marker import MARKER
from tests.geometry.test_mesh_io import FILES, MESH_NAMES, build_binary_stl
from tests.geometry.test_mesh_io_variants import build_vtp

MESH_FILES = {name: FILES[name] for name in MESH_NAMES} | {
    "mesh.vtp": build_vtp(),
    "bom.obj": codecs.BOM_UTF8 + b"v 0 0 0\r\nv 1 0 0\r\nv 0 1 0\r\nf 1 2 3",
    "cr.off": FILES["mesh.off"].replace(b"\n", b"\r"),
    "no_keyword.off": b"3 1\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n",
}


@pytest.mark.parametrize("name", MESH_FILES)
def test_marker_appears_once_after_repeated_translation(name):
    original = scan = parse_scan(MESH_FILES[name], name)
    for offset_mm in (0, 1, 1):
        data = add_synthetic_marker(
            scan.serialize_with_vertices(scan.surface.vertices + offset_mm), scan.suffix
        )
        assert data.count(MARKER) == 1
        scan = parse_scan(data, name)
    assert np.array_equal(scan.surface.vertices, original.surface.vertices + 2)
    assert np.array_equal(scan.surface.faces, original.surface.faces)


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("name", "prefix"), [("text.ply", b"comment "), ("mesh.obj", b"# "), ("mesh.off", b"# ")]
)
def test_marker_is_one_added_line_with_same_line_ending(name, prefix, line_ending):
    data = FILES[name].replace(b"\n", line_ending)
    marked = add_synthetic_marker(data, name[-4:])
    assert marked != data and marked.replace(prefix + MARKER + line_ending, b"") == data


@pytest.mark.parametrize("file_type", ["ply", "stl", "stl_ascii", "obj", "off"])
def test_marked_file_opens_in_trimesh(file_type):
    sphere, extension = trimesh.creation.icosphere(1), file_type[:3]
    stream = io.BytesIO()
    sphere.export(stream, file_type)
    marked = add_synthetic_marker(stream.getvalue(), f".{extension}")
    assert MARKER in marked
    loaded = trimesh.load(io.BytesIO(marked), extension)
    np.testing.assert_allclose(loaded.triangles, sphere.triangles, atol=1e-6)


@pytest.mark.parametrize("padding", [0, 30])
def test_binary_stl_keeps_interpreted_header_fields(padding):
    fields = [b"COLOR=\1\n\0\0", b"MATERIAL=" + bytes(range(12)), b"SPACE=LPS"]
    data = (b"x" * padding + b" " + b",".join(fields)).ljust(80) + build_binary_stl()[80:]
    marked = add_synthetic_marker(data, ".stl")
    assert marked.startswith(MARKER) and marked[80:] == data[80:]
    assert all(field in marked[:80] for field in fields)


def test_xyz_is_not_marked():
    assert add_synthetic_marker(FILES["cloud.xyz"], ".xyz") == FILES["cloud.xyz"]

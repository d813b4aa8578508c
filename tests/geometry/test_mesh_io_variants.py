"""Less common forms of the scan formats: strips, face normals, NaN normals and decimal commas."""

import re
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.errors import ScanError
from raydent.geometry.mesh_io import parse_scan
from raydent.geometry.mesh_io.polygons import triangulate_strips
from tests.geometry.test_mesh_io import FILES, POINTS, POLYGONS, TILT, TRIANGLES, format_points

STRIP = [1, 2, 0, 3, -1, 3, 2, 4, 4]
STRIP_TRIANGLES = [[1, 2, 0], [0, 2, 3], [3, 2, 4]]
PLY_ENCODINGS = ["ascii", "binary_little_endian"]


def build_ply(encoding, element, lists, normal_names=()):
    """Return a PLY file of POINTS and of one `element` record per list, with normals along +z."""
    header = [f"ply\nformat {encoding} 1.0\nelement vertex 6"]
    header += [f"property float {axis}" for axis in "xyz"]
    header += [f"element {element} {len(lists)}", "property list int int vertex_indices"]
    header += [f"property double {name}" for name in normal_names]
    normal = [0, 0, 1][: len(normal_names)]
    records = [("<3f", point) for point in POINTS]
    records += [
        (f"<{len(indices) + 1}i{len(normal)}d", [len(indices), *indices, *normal])
        for indices in lists
    ]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, values in records).encode()
    else:
        body = b"".join(struct.pack(layout, *values) for layout, values in records)
    return "\n".join([*header, "end_header\n"]).encode() + body


def build_vtp(normals_name="Normals"):
    """Return a VTP file whose cells are a line, a quad and a strip of one triangle."""

    def format_array(name, dtype, values, components=1):
        attributes = f'Name="{name}" type="{dtype}" NumberOfComponents="{components}"'
        text = " ".join(map(str, np.ravel(values)))
        return f'<DataArray {attributes} format="ascii">{text}</DataArray>'

    def format_cells(tag, corners):
        arrays = format_array("connectivity", "Int32", corners)
        return f"<{tag}>{arrays}{format_array('offsets', 'Int32', [len(corners)])}</{tag}>"

    return f"""<?xml version="1.0"?>
        <VTKFile type="PolyData"><PolyData>
        <Piece NumberOfPoints="6" NumberOfLines="1" NumberOfPolys="1" NumberOfStrips="1">
        <PointData Normals="{normals_name}">
            {format_array(normals_name, "Float32", [[0, 0, 1]] * 6, 3)}</PointData>
        <CellData Normals="{normals_name}">
            {format_array(normals_name, "Float64", [[1, 0, 0], [0, 0, 1], [0, 0, 1]], 3)}
            {format_array("Label", "Int32", [0, 16, 17])}</CellData>
        <Points>{format_array("Points", "Float64", POINTS, 3)}</Points>
        {format_cells("Lines", [0, 1])}{format_cells("Strips", POLYGONS[1])}
        {format_cells("Polys", POLYGONS[0])}
        </Piece></PolyData></VTKFile>""".encode()


def read_normals(data, name):
    scan = parse_scan(data, name)
    return scan.buffer.read_numbers(scan.normals.offsets)


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
def test_ply_triangle_strips_are_read_as_faces(encoding):
    scan = parse_scan(build_ply(encoding, "tristrips", [STRIP]), "a.ply")
    assert scan.surface.faces.tolist() == STRIP_TRIANGLES
    assert (
        parse_scan(scan.serialize_with_vertices(POINTS + 1), "a.ply").surface.faces.tolist()
        == STRIP_TRIANGLES
    )


@pytest.mark.parametrize("index", [6, -2])
def test_strip_index_out_of_range_is_rejected(index):
    with pytest.raises(ScanError, match="vertex index outside the range 0 to 5"):
        parse_scan(build_ply("ascii", "tristrips", [[0, 1, index]]), "a.ply")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(-1, 6), max_size=10), max_size=4))
def test_strip_triangulation_matches_naive_loop(strips):
    expected = []
    for strip_index, strip in enumerate(strips):
        run = []
        for corner in strip:
            run = [] if corner == -1 else [*run, corner]
            if len(set(run[-3:])) == 3:
                a, b, c = run[-3:]
                expected.append(([a, b, c] if len(run) % 2 else [b, a, c], strip_index))
    corners = np.array([corner for strip in strips for corner in strip], int)
    faces, indices = triangulate_strips(corners, np.array(list(map(len, strips)), int))
    assert list(zip(faces.tolist(), indices.tolist(), strict=True)) == expected


@pytest.mark.parametrize("encoding", PLY_ENCODINGS)
@pytest.mark.parametrize("prefix", ["n", "normal_"])
def test_ply_face_normals_follow_their_faces(encoding, prefix):
    data = build_ply(encoding, "face", POLYGONS, [prefix + axis for axis in "xyz"])
    vertices = POINTS.copy()
    vertices[4, 2] = 1.5  # Tilts the triangle by 45 degrees, and not the quad.
    normals = read_normals(parse_scan(data, "a.ply").serialize_with_vertices(vertices), "a.ply")
    np.testing.assert_allclose(normals, [[0, 0, 1], [0, -(0.5**0.5), 0.5**0.5]], atol=1e-12)


@pytest.mark.parametrize("normals_name", ["Normals", "surface direction"])
def test_vtp_point_and_cell_normals_follow_polygons_and_strips(normals_name):
    scan = parse_scan(build_vtp(normals_name), "a.vtp")
    assert scan.surface.faces.tolist() == TRIANGLES
    assert scan.labels.values.tolist() == [16, 16, 17]
    root = ElementTree.fromstring(scan.serialize_with_vertices(POINTS @ TILT.T))
    normal = TILT[:, 2]
    for section, expected in [
        ("PointData", [normal] * 5 + [[0, 0, 1]]),
        ("CellData", [[1, 0, 0], normal, normal]),
    ]:
        stored = np.fromstring(root.find(f".//{section}/DataArray").text, sep=" ")
        np.testing.assert_allclose(stored.reshape(-1, 3), expected, atol=1e-6)


@pytest.mark.parametrize("spelling", ["nan", "-nan(ind)", "1.#QNAN0", "-1.#IND00", "1.#INF"])
@pytest.mark.parametrize("name", ["text.ply", "mesh.off", "mesh.obj"])
def test_nan_normal_is_accepted_and_preserved(name, spelling):
    nan_normal = f" {spelling} {spelling} {spelling}\n".encode()
    scan = parse_scan(FILES[name].replace(b" 0 0 1\n", nan_normal, 1), name)
    assert scan.surface.vertices.tolist() == POINTS.tolist()
    moved = scan.serialize_with_vertices(POINTS @ TILT.T)
    assert moved.count(nan_normal) == 1
    other_normals = read_normals(moved, name)[1:5]
    np.testing.assert_allclose(other_normals, np.tile(TILT[:, 2], (len(other_normals), 1)))


@pytest.mark.parametrize("missing_value", ["nan", "-1.#IND", "0"])
def test_xyz_normals_are_rotated_when_many_are_missing(missing_value):
    grid = np.mgrid[:5, :5, :1].reshape(3, -1).T
    normals = [" ".join([missing_value] * 3)] * 10 + ["0 0 -1"] * 15
    lines = [f"{x} {y} {z} {normal}\n" for (x, y, z), normal in zip(grid, normals, strict=True)]
    moved = (
        parse_scan("".join(lines).encode(), "a.xyz")
        .serialize_with_vertices(grid @ TILT.T)
        .splitlines()
    )
    assert moved[0].endswith(normals[0].encode())
    np.testing.assert_allclose(np.loadtxt(moved[10:])[:, 3:], [-TILT[:, 2]] * 15, atol=1e-9)


@pytest.mark.parametrize("counts", ["6 2 0", "6 2", "# comment\n6 2 7"])
def test_off_without_keyword_is_read(counts):
    text = f"{counts}\n{format_points('{} {} {}')}4 0 1 2 3\n3 3 2 4\n"
    surface = parse_scan(text.encode(), "a.off").surface
    assert (surface.vertices.tolist(), surface.faces.tolist()) == (POINTS.tolist(), TRIANGLES)


@pytest.mark.parametrize("name", ["text.ply", "text.stl", "mesh.obj", "mesh.off"])
def test_decimal_commas_are_read_and_written(name):
    def use_commas(data):
        return re.sub(rb"(?<=\d)\.(?=\d)", b",", data)

    expected, scan = parse_scan(FILES[name], name), parse_scan(use_commas(FILES[name]), name)
    assert scan.surface.vertices.tolist() == expected.surface.vertices.tolist()
    vertices = expected.surface.vertices @ TILT.T
    assert scan.serialize_with_vertices(vertices) == use_commas(
        expected.serialize_with_vertices(vertices)
    )


def test_commas_outside_coordinates_do_not_change_decimal_mark():
    scan = parse_scan(b"g teeth 16,17\nv 1 2 3\n", "a.obj")
    assert scan.serialize_with_vertices([[1.5, 2, 3]]) == b"g teeth 16,17\nv 1.5 2 3\n"


@pytest.mark.parametrize("line_ending", [b"\r\n", b"\r"])
def test_obj_line_continuation_accepts_every_line_ending(line_ending):
    data = FILES["mesh.obj"].replace(b"\n", line_ending)
    assert parse_scan(data, "a.obj").surface.faces.tolist() == TRIANGLES

import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.errors import ScanError
from raydent.geometry.mesh_io import MAX_SCAN_BYTES, parse_scan, read_scan, serialize_ply
from raydent.geometry.mesh_io.tokenizer import TokenizedText
from raydent.geometry.surface import Surface
from raydent.geometry.weld import weld_vertices

# A quad and a triangle. Vertex 5 duplicates vertex 0 and is unused: both must be preserved.
POINTS = np.array([[0, 0, 0], [2, 0, 0], [2, 1.5, 0], [0, 1.5, 0], [1, 3, 0], [0, 0, 0]], float)
POLYGONS = [[0, 1, 2, 3], [3, 2, 4]]
TRIANGLES = [[0, 1, 2], [0, 2, 3], [3, 2, 4]]
TILT = trimesh.transformations.rotation_matrix(0.6, [1, 2, 0])[:3, :3]


def format_points(template):
    return "".join(template.format(*point) + "\n" for point in POINTS)


def build_ply(encoding, coordinate_type="float", normal_type="float"):
    header = (
        f"ply\nformat {encoding} 1.0\ncomment TextureFile t.png\nelement vertex 6\n"
        + "property uchar red\n"
        + "".join(f"property {coordinate_type} {axis}\n" for axis in "xyz")
        + "".join(f"property {normal_type} n{axis}\n" for axis in "xyz")
        + "element face 2\nproperty list uchar int vertex_indices\nproperty uchar label\n"
        + "end_header\n"
    )
    if encoding == "ascii":
        return (
            header + format_points("200 {} {} {} 0 0 1") + "4 0 1 2 3 16\n3 3 2 4 17\n"
        ).encode()
    byte_order = "<" if "little" in encoding else ">"
    vertex_format = f"{byte_order}B3{coordinate_type[0]}3{normal_type[0]}"
    body = [struct.pack(vertex_format, 200, *point, 0, 0, 1) for point in POINTS]
    body += [
        struct.pack(f"{byte_order}B{len(polygon)}iB", len(polygon), *polygon, 16)
        for polygon in POLYGONS
    ]
    return header.encode() + b"".join(body)


def build_text_stl():
    facets = "".join(
        "FACET NORMAL 0.0 0.0 1.0\n outer loop\n"
        + "".join("  vertex {} {} {}\n".format(*point) for point in POINTS[face])
        + " endloop\nendfacet\n"
        for face in TRIANGLES
    )
    return f"solid vertex 1\n{facets}endsolid\n".encode()


def build_binary_stl():
    facets = [struct.pack("<12fH", 0, 0, 1, *POINTS[face].ravel(), 0x7C1F) for face in TRIANGLES]
    return b"solid but binary".ljust(80) + struct.pack("<I", 3) + b"".join(facets)


FILES = {
    "text.ply": build_ply("ascii"),
    "crlf.PLY": build_ply("ascii").replace(b"\n", b"\r\n"),
    "little.ply": build_ply("binary_little_endian"),
    "big.ply": build_ply("binary_big_endian", coordinate_type="double"),
    "text.stl": build_text_stl(),
    "binary.STL": build_binary_stl(),
    "mesh.obj": (
        "mtllib a.mtl\n# Zähne\n"
        + format_points("v {} {} {} 0.9 0.8 0.7")
        + "vt 0 0\nvn 0 0 1\nf 1/1/1 2/1/1 \\\n3/1/1 4/1/1\ng two\nf -3//-1 -4//1 -2//1 # end\n"
    ).encode(),
    "mesh.off": (
        "NOFF\n# note\n6 2 0\n" + format_points("{} {} {} 0 0 1") + "4 0 1 2 3 255 0 0\n3 3 2 4\n"
    ).encode(),
    "cloud.xyz": ("X Y Z label\n" + format_points("{} {} {} cusp")).encode(),
}
MESH_NAMES = [name for name in FILES if name != "cloud.xyz"]
for_each_file = pytest.mark.parametrize("name", FILES)


@for_each_file
def test_parse_scan_preserves_vertex_count_and_order(name):
    surface = parse_scan(FILES[name], name).surface
    assert surface.vertices.tolist() == POINTS[: 5 if ".stl" in name.lower() else 6].tolist()
    assert surface.faces.tolist() == (TRIANGLES if name in MESH_NAMES else [])


@for_each_file
def test_unchanged_vertices_serialize_to_identical_bytes(name):
    scan = parse_scan(FILES[name], name)
    assert scan.serialize_with_vertices(scan.surface.vertices) == FILES[name]


@pytest.mark.parametrize("name", MESH_NAMES)
def test_normals_rotate_with_mesh(name):
    scan = parse_scan(FILES[name], name)
    target = scan.surface.vertices @ TILT.T + 100 / 3
    reparsed = parse_scan(scan.serialize_with_vertices(target), name)
    np.testing.assert_allclose(reparsed.surface.vertices, target, atol=2e-6, rtol=0)
    assert reparsed.surface.faces.tolist() == TRIANGLES
    normals = reparsed.buffer.read_numbers(reparsed.normals.offsets)[:5]
    np.testing.assert_allclose(normals, np.tile(TILT[:, 2], (len(normals), 1)), atol=1e-6)


def test_normals_rotate_with_point_cloud():
    grid = np.mgrid[:5, :5, :1].reshape(3, -1).T
    data = "".join(f"{x} {y} {z} 255 0 0 0 0.001 -1\n" for x, y, z in grid).encode()
    table = np.loadtxt(
        parse_scan(data, "a.xyz").serialize_with_vertices(grid @ TILT.T).splitlines()
    )
    assert (table[:, 3:6] == [255, 0, 0]).all()
    np.testing.assert_allclose(table[:, 6:], np.tile(TILT @ [0, 0.001, -1], (25, 1)), atol=1e-9)


@for_each_file
def test_serialization_replaces_only_changed_coordinate(name):
    scan = parse_scan(FILES[name], name)
    target = scan.surface.vertices.copy()
    target[4, 1] = 3.5
    replacements = [(b"3.0", b"3.5")]
    replacements += [
        (struct.pack(struct_format, 3), struct.pack(struct_format, 3.5))
        for struct_format in ("<f", ">d")
    ]
    expected = [FILES[name].replace(old, new) for old, new in replacements]
    assert scan.serialize_with_vertices(target).replace(b"-0.0", b"0.0") in expected


@pytest.mark.parametrize("suffix", ["ply", "stl", "obj", "off"])
def test_scan_round_trips_through_trimesh(suffix, tmp_path):
    sphere, path = trimesh.creation.icosphere(2), tmp_path / f"ball.{suffix}"
    sphere.export(path)
    scan = read_scan(path)
    path.write_bytes(scan.serialize_with_vertices(scan.surface.vertices * 2))
    np.testing.assert_allclose(trimesh.load(path).triangles, sphere.triangles * 2, atol=1e-6)


@pytest.mark.parametrize("faces", [TRIANGLES, None])
def test_serialize_ply_round_trips(faces):
    surface = parse_scan(serialize_ply(Surface.from_arrays(POINTS, faces)), "new.ply").surface
    assert surface.vertices.tolist() == POINTS.tolist()
    assert surface.faces.tolist() == (faces or [])


@pytest.mark.parametrize(
    "text",
    [
        format_points("{},{},{}"),
        format_points("{}, {}, {}"),
        format_points("{};{};{};"),
        format_points('"{}","{}","{}"'),
        format_points("{}\t{}\t{}").replace("\n", "\r\n"),
        format_points("{} {} {}").replace("\n", "\r"),
        format_points("{};{};{}").replace(".", ","),
        format_points("{} {} {}").replace(".", ","),
        format_points("{};{};{};cusp").replace(".", ","),
        "\ufeff" + format_points("{} {} {}"),
        "6\n" + format_points("{} {} {}"),
        "Scan 12 of tooth 16\n\n# mm\n" + format_points("{} {} {} # note") + "\n\n",
        "//X,Y,Z,Scalar field\n6\n" + format_points("{},{},{},7"),
        ",x,y,z\n" + format_points("9,{},{},{}"),
        "Z (mm);X (mm);Y (mm)\n" + format_points("{2};{0};{1}"),
    ],
)
def test_xyz_dialects_round_trip(text):
    scan = parse_scan(text.encode(), "a.xyz")
    assert scan.surface.vertices.tolist() == POINTS.tolist()
    reparsed = parse_scan(scan.serialize_with_vertices(POINTS + 1 / 3), "a.xyz")
    assert reparsed.surface.vertices.tolist() == (POINTS + 1 / 3).tolist()


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        *[(name, FILES[name][:-10], "truncated") for name in FILES if name != "mesh.obj"],
        *[(name, data + bytes(64), "padded") for name, data in FILES.items()],
        *[(name, b"", "empty") for name in FILES],
        ("a.obj", b"v 0 0 0\nv 1 1", "line 2 has too few values"),
        ("a.obj", b"v 0 0 0\nf 1 1", "fewer than three corners"),
        ("a.obj", b"v 0 0 0\nf 1 1 2", "vertex index outside"),
        ("a.obj", b"v 0 0 0\nf 1 1 0", "vertex index outside"),
        ("a.obj", b"v 0.5 0 0\nv 1,500 0 0", "line 2 has a comma in a coordinate"),
        ("a.obj", b"v 1,000.5 0 0", "one decimal mark"),
        ("a.obj", b"\nv 1, 2, 3", "line 2 has '1,' where a number"),
        ("a.obj", b"v 0,5 0 0\nf 1 1 1,000", "line 2 has '1,000' where a number"),
        ("a.obj", b"v 0 -1.#IND00 0", "NaN"),
        ("a.off", b"0.5 1 2\n", "not an OFF file"),
        ("a.off", b"3 1 0\n0 0 0\n", "truncated"),
        ("a.obj", b"v 0 nan 0", "NaN"),
        ("a.stl", build_binary_stl().replace(struct.pack("<f", 3), b"\xff" * 4), "NaN"),
        ("a.stl", bytes(80) + b"\xff" * 4, "truncated"),
        ("a.stl", FILES["little.ply"], "looks like a .ply"),
        ("a.ply", FILES["text.stl"], "looks like a .stl"),
        ("a.ply", FILES["little.ply"].replace(b"face 2", b"face 9999999"), "truncated"),
        ("a.ply", FILES["little.ply"].replace(b"face 2", b"face 99999999999999"), "the limit is"),
        ("a.ply", FILES["text.ply"].replace(b"vertex 6", b"vertex 5000001"), "the limit is"),
        ("a.obj", b"v 0 1e200 0", "out-of-range coordinates"),
        ("a.obj", b"v 0 0 0\r\n\rv 1 1", "line 3 has too few values"),
        ("a.ply", FILES["text.ply"].replace(b"float x", b"int x"), "float or double"),
        ("a.off", b"OFF\n99999999999999 0 0\n", "truncated"),
        ("a.xyz", b"3\n1 2 3\n4 5 6\n", "truncated"),
        ("a.xyz", b"#VALUE!,2,3\n4,5,6\n", "line 1 has '#VALUE!'"),
        ("a.xyz", b"1 2 oops\n4 5 6\n", "line 1 has 'oops'"),
        ("a.xyz", b"1 5 5 5\n2 6 6 6\n3 7 7 7\n", "row number"),
        ("a.xyz", b"1.000,5 2.000,5 3,5\n", "ambiguous"),
        ("a.xyz", "1 2 3".encode("utf-16"), "UTF-16"),
        ("a.dcm", b"<xml>", "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_scan_rejects_invalid_file_with_cause(name, data, cause):
    with pytest.raises(ScanError, match=cause):
        parse_scan(data, name)


def test_read_scan_rejects_missing_file_oversized_file_and_directory(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as sparse:
        sparse.truncate(MAX_SCAN_BYTES + 1)
    (tmp_path / "directory.stl").mkdir()
    for name, cause in {"absent": "missing", "huge": "256 MB", "directory": "not a file"}.items():
        with pytest.raises(ScanError, match=cause):
            read_scan(tmp_path / f"{name}.stl")


FRAGMENTS = st.binary(max_size=4) | st.sampled_from(
    [b"\n", b" ", b"-", b"/", b",", b"#", b"nan", b"1e999", b"9" * 22, b"list uchar ", b"\xff"]
)


@for_each_file
@pytest.mark.filterwarnings("error")
@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), FRAGMENTS), min_size=1, max_size=3))
def test_mutated_file_round_trips_or_raises_scan_error(name, edits):
    data = FILES[name]
    for position, deleted_count, fragment in edits:
        offset = int(position * len(data))
        data = data[:offset] + fragment + data[offset + deleted_count :]
    try:
        scan = parse_scan(data, name)
    except ScanError:
        return
    target = scan.surface.vertices / 2
    reparsed = parse_scan(scan.serialize_with_vertices(target), name).surface
    np.testing.assert_allclose(
        reparsed.vertices[reparsed.faces], target[scan.surface.faces], atol=1e-30
    )


NUMBER_TEXTS = st.from_regex(
    r"[-+]?([0-9]{1,9}\.?[0-9]{0,12}|\.[0-9]{1,17})(e-[0-9])?", fullmatch=True
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(NUMBER_TEXTS, min_size=1, max_size=20))
def test_read_numbers_is_bit_exact(texts):
    tokens = TokenizedText(" ".join(texts).encode())
    assert tokens.read_numbers(np.arange(len(texts))).tobytes() == np.array(texts, float).tobytes()


@pytest.mark.parametrize("text", ["-", ".", "-.", "1.2.3", "1-2", "--1"])
def test_read_numbers_rejects_malformed_number(text):
    with pytest.raises(ScanError, match="where a number should be"):
        TokenizedText(text.encode()).read_numbers(np.arange(1))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.5, -2.0])] * 3), max_size=80))
def test_weld_vertices_indexes_points_by_first_occurrence(corners):
    distinct = list(dict.fromkeys(corners))
    points, inverse_indices = weld_vertices(np.reshape(corners, (-1, 3)))
    assert list(map(tuple, points)) == distinct
    assert inverse_indices.tolist() == list(map(distinct.index, corners))

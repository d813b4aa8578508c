"""Labeled jaws, from the file to `prepare`, `translate` and `compare`."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from raydent.api.compare import compare_scans
from raydent.errors import RaydentError, ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import parse_scan, read_scan
from raydent.geometry.surface import Surface
from raydent.model.file_translation import translate_files
from raydent.model.outcomes import ToothOutcomes
from raydent.model.scan_segmentation import segment_scan
from raydent.model.translation_jobs import TranslateOptions
from raydent.teeth.compare import compare
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.jaw import extract_tooth_segments, extract_tooth_surface
from raydent.teeth.simulator import SimulatedMolar
from tests.mesh_reference import count_invalid_faces

ARCH = [*range(17, 10, -1), *range(21, 28)]


@cache
def simulate_arch(seed=0, age=20, missing=()):
    """Return an upper jaw with a molar at each position, and vertex labels. Low walls are gum."""
    vertices, faces, labels = [], [], []
    for index, number in enumerate(ARCH):
        if number in missing:
            continue
        tooth = SimulatedMolar((seed, number)).generate_series(
            [age], 80, ring_count=20 if number % 10 == 6 else 8
        )[0]
        angle_rad = (6.5 - index) * 0.24
        transform = rigid_transform.from_twist(
            np.array([0, 0, angle_rad, 0, 0, 0])
        ) @ rigid_transform.make_translation([0, 55, 0])
        faces.append(tooth.faces + sum(map(len, vertices)))
        vertices.append(
            rigid_transform.transform_points(
                transform @ rigid_transform.X_REFLECTION if number > 20 else transform,
                tooth.vertices,
            )
        )
        labels.append(number * (tooth.vertices[:, 2] > 1.2))
    return Surface(np.concatenate(vertices).round(4), np.concatenate(faces)), np.concatenate(labels)


def encode_teeth3ds(surface, labels):
    lines = [f"v {x} {y} {z} 0.5 0.5 0.5" for x, y, z in surface.vertices]
    lines += [f"f {a} {b} {c}" for a, b, c in surface.faces + 1]
    return "\n".join(lines).encode(), json.dumps({"jaw": "upper", "labels": list(map(int, labels))})


def write_jaw(path, surface, labels):
    mesh, text = encode_teeth3ds(surface, labels)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(mesh)
    path.with_suffix(".json").write_text(text)
    return path


def parse_jaw(surface, labels):
    mesh, text = encode_teeth3ds(surface, labels)
    return parse_scan(mesh, "jaw.obj", text.encode())


def compute_face_labels(surface, labels):
    """Return MeshSegNet's face labels: 1 to 14 along the arch, and 0 for gum."""
    return (labels[surface.faces].min(axis=1)[:, None] == [0, *ARCH]).argmax(axis=1)


@pytest.mark.parametrize("is_compressed", [True, False])
@pytest.mark.parametrize("mode", ["ascii", "binary", "base64", "raw"])
def test_vtp_round_trips_in_every_encoding(vtp_bytes, mode, is_compressed):
    surface = SimulatedMolar(0).generate_scan(20, ring_count=8)
    labels = np.arange(len(surface.faces)) % 15
    file = parse_scan(vtp_bytes(surface, labels, mode, is_compressed), "a.vtp")
    scaled_file = parse_scan(file.serialize_with_vertices(surface.vertices * 2), "a.vtp")
    assert np.allclose(file.surface.vertices, surface.vertices, atol=1e-5)
    assert np.allclose(scaled_file.surface.vertices, surface.vertices * 2, atol=1e-5)
    assert np.array_equal(scaled_file.surface.faces, surface.faces)
    assert np.array_equal(scaled_file.labels.values, labels)


@pytest.mark.parametrize("mode", ["ascii", "binary", "base64", "raw"])
def test_damaged_vtp_is_parsed_or_raises_scan_error(vtp_bytes, mode):
    surface, rng = SimulatedMolar(0).generate_scan(20, ring_count=3), np.random.default_rng(0)
    data = vtp_bytes(surface, np.zeros(len(surface.faces)), mode, is_compressed=mode != "raw")
    rejected_count = 0
    for byte_offset in rng.integers(len(data), size=150):
        with pytest.raises(ScanError):
            parse_scan(data[:byte_offset], "a.vtp")
        try:
            parse_scan(data[:byte_offset] + rng.bytes(1) + data[byte_offset + 1 :], "a.vtp")
        except ScanError:
            rejected_count += 1
    assert rejected_count


def test_translated_jaw_is_complete_and_unchanged_outside_selected_teeth(model, tmp_path):
    surface, labels = simulate_arch()
    path = write_jaw(tmp_path / "upper/A/A_upper.obj", surface, labels)
    rows, rejections = translate_files(
        model, [path.parent.parent], tmp_path / "out", TranslateOptions("old")
    )
    assert not rejections
    assert [(row["tooth"], row["side"]) for row in rows] == [(16, "right"), (26, "left")]
    translated_file = read_scan(tmp_path / "out" / path.name)
    assert np.array_equal(translated_file.labels.values, labels)
    assert np.array_equal(translated_file.surface.faces, surface.faces)
    displacements_mm = np.linalg.norm(translated_file.surface.vertices - surface.vertices, axis=1)
    assert displacements_mm[labels == 16].max() > 0.2 < displacements_mm[labels == 26].max()
    faces_outside_teeth = surface.faces[~np.isin(labels, [16, 26])[surface.faces].all(axis=1)]
    assert not displacements_mm[faces_outside_teeth].any()
    teeth = [
        extract_tooth_surface(file, FdiNumber(26)) for file in (read_scan(path), translated_file)
    ]
    assert compare(*teeth).change.volume_mm3 == pytest.approx(
        rows[1]["volume_change_mm3"], rel=0.15
    )


def expand_teeth(model, scan, displacement_mm):
    """Return the file's content and the tapered translations, for one map for all teeth."""
    no_maps = np.empty((0, *displacement_mm.shape))
    outcomes = [ToothOutcomes(displacement_mm, no_maps, no_maps, False)] * len(scan.segments)
    _, predictions = scan.attach_outcomes(model, model.plan_translation("young"), outcomes)
    translations = [prediction.apply_outcome() for prediction in predictions]
    return scan.serialize_translations(translations), translations


def test_displacement_fades_toward_high_gum_line(model):
    surface, labels = simulate_arch()
    labels = labels * ((surface.vertices[:, 2] > 2.2) | (labels != 16))
    scan = segment_scan(model, parse_jaw(surface, labels))
    content, merged_teeth = expand_teeth(model, scan, np.full((64, 64), 0.3))
    displacements_mm = np.linalg.norm(
        parse_scan(content, "a.obj").surface.vertices - surface.vertices, axis=1
    )
    first, second = surface.faces[:, :2].T
    lengths = np.linalg.norm(surface.vertices[first] - surface.vertices[second], axis=1)
    assert displacements_mm.max() > 0.29
    assert (np.abs(displacements_mm[first] - displacements_mm[second]) / lengths).max() < 0.5
    untapered = model.apply_displacement(scan.aligned_scans[0], np.full((64, 64), 0.3))
    assert 0 < merged_teeth[0].change.volume_mm3 < 0.95 * untapered.change.volume_mm3


def test_meshsegnet_face_labels_select_same_teeth_as_fdi_labels(vtp_bytes):
    surface, labels = simulate_arch()
    numbers = compute_face_labels(surface, labels)
    file = parse_scan(vtp_bytes(surface, numbers), "a.vtp")
    segments = extract_tooth_segments(file, FdiNumber(25), FdiNumber(16))
    assert [set(labels[segment.vertex_indices]) for segment in segments] == [{15}, {25}]
    reversed_file = parse_scan(vtp_bytes(surface, (15 - numbers) % 15), "a.vtp")
    with pytest.raises(ScanError, match="is it a lower jaw"):
        extract_tooth_segments(reversed_file, None, FdiNumber(16))
    # In occlusal view, a lower jaw has its right side where an upper jaw has its left.
    for jaw_file in (file, reversed_file):
        assert set(
            labels[extract_tooth_segments(jaw_file, None, FdiNumber(46))[0].vertex_indices]
        ) == {26}


def test_invalid_labels_are_rejected(model):
    surface, labels = simulate_arch()
    cases = {
        "labels for": labels[:-1],
        "scattered": np.random.default_rng(0).permutation(labels),
        "neither FDI": np.where(labels == 11, 19, labels),
        "not a list of tooth numbers": -labels,
        "neither tooth 16 nor 26": np.where(labels, labels + 20, 0),
        "several pieces": np.where(labels == 26, 16, labels),
        "jaw with labels": 0 * labels,
    }
    for cause, invalid_labels in cases.items():
        with pytest.raises(ScanError, match=cause):
            segment_scan(model, parse_jaw(surface, invalid_labels))
    with pytest.raises(ScanError, match="not valid JSON"):
        parse_scan(encode_teeth3ds(surface, labels)[0], "a.obj", b'{"labels": [1,')
    with pytest.raises(RaydentError, match="only upper molars"):
        segment_scan(model, parse_jaw(surface, labels), FdiNumber(14))


def test_invalid_or_missing_side_does_not_reject_other_side(model):
    surface, labels = simulate_arch()
    partial_labels = labels * ((surface.vertices[:, 2] < 3) | (labels != 16))
    scan = segment_scan(model, parse_jaw(surface, partial_labels))
    assert [segment.tooth for segment in scan.segments] == [FdiNumber(26)]
    assert scan.rejection_reasons[0].startswith("tooth 16 ")
    scan = segment_scan(model, parse_jaw(*simulate_arch(missing=(26,))))
    assert ([segment.tooth for segment in scan.segments], scan.rejection_reasons) == (
        [FdiNumber(16)],
        [],
    )
    scan = segment_scan(model, parse_jaw(*simulate_arch(missing=(26,))), FdiNumber(26))
    assert scan.rejection_reasons == ["tooth 26 is not among the jaw's labels"]


def test_foreign_label_file_is_not_overwritten(model, tmp_path):
    path = write_jaw(tmp_path / "in/a.obj", *simulate_arch())
    (tmp_path / "a.json").write_text("foreign")
    rows, rejections = translate_files(model, [path], tmp_path, TranslateOptions("old"))
    assert (rows, (tmp_path / "a.json").read_text()) == ([], "foreign")
    assert "a.json exists" in rejections[0].reason


def test_prepare_extracts_both_sides_of_each_jaw(prepare_rows, vtp_bytes, tmp_path):
    rows = []
    for seed, age in enumerate([20, 70, 20, 70, 70, 20]):
        write_jaw(tmp_path / f"{seed}.obj", *simulate_arch(seed, age, (26,) * (seed == 4)))
        rows.append({"file": f"{seed}.obj", "age": age, "split": "train"})
    rows[5:] = [rows[5] | {"tooth": 16, "exclude": "filling"}, rows[5] | {"tooth": 26}]
    surface, labels = simulate_arch(6, 70)
    (tmp_path / "6.vtp").write_bytes(vtp_bytes(surface, compute_face_labels(surface, labels)))
    dataset, table = prepare_rows(tmp_path, [*rows, {"file": "6.vtp", "age": 70, "split": "test"}])
    rejection_reasons = {
        (row["file"], row["tooth"]): row["left_out"] for row in table if row["left_out"]
    }
    assert rejection_reasons == {
        ("4.obj", "26"): "has no tooth 26 among its labels",
        ("5.obj", "16"): "excluded in the manifest: filling",
    }
    assert {(tooth.tooth, tooth.side) for tooth in dataset.teeth} == {(16, "right"), (26, "left")}
    assert (len(dataset.teeth), dataset.cohort.tooth) == (12, 16)
    tooth_vertices = dataset.load_test_scan(dataset.get_rows("test")[1]).vertices
    assert np.allclose(
        tooth_vertices.mean(axis=0), surface.vertices[labels == 26].mean(axis=0), atol=0.1
    )


def test_compare_extracts_selected_tooth_from_two_jaws(tmp_path):
    paths = [write_jaw(tmp_path / f"{age}.obj", *simulate_arch(0, age)) for age in (20, 60)]
    assert compare_scans(*paths, tmp_path / "out", tooth=26).volume_mm3 < -3
    with pytest.raises(RaydentError, match="say which tooth"):
        compare_scans(*paths, tmp_path / "out")


@pytest.mark.skipif("RAYDENT_REAL_DATA" not in os.environ, reason="RAYDENT_REAL_DATA is not set")
def test_real_jaws_change_only_in_selected_teeth(model, tmp_path):
    data = Path(os.environ["RAYDENT_REAL_DATA"])
    paths = [*data.glob("jaws/upper/*/*.obj"), data / "scanners/jaw_face_labels.vtp"]
    translate_files(model, paths, tmp_path, TranslateOptions("old"))
    for path in paths:
        source_file, translated_file = read_scan(path), read_scan(tmp_path / path.name)
        is_moved = (source_file.surface.vertices != translated_file.surface.vertices).any(axis=1)
        if source_file.labels.is_per_face:
            assert set(
                source_file.labels.values[is_moved[source_file.surface.faces].any(axis=1)]
            ) == {2, 13}
        else:
            assert {26} <= set(source_file.labels.values[is_moved]) <= {16, 26}


@pytest.mark.parametrize("size", [64, 128])
def test_growing_tooth_does_not_intersect_its_neighbors(model, size):
    surface, labels = simulate_arch()
    scan = segment_scan(model, parse_jaw(surface, labels))
    content, merged_teeth = expand_teeth(model, scan, np.full((size, size), 3.0))
    unrepaired = surface.vertices.copy()
    for segment, tooth in zip(scan.segments, merged_teeth, strict=True):
        unrepaired[segment.vertex_indices] = tooth.vertices
    assert count_invalid_faces(surface.vertices, unrepaired, surface.faces)[1] > 0
    vertices = parse_scan(content, "a.obj").surface.vertices
    assert count_invalid_faces(surface.vertices, vertices, surface.faces) == (0, 0)
    assert np.array_equal(vertices[labels % 10 != 6], surface.vertices[labels % 10 != 6])
    assert np.linalg.norm(vertices - surface.vertices, axis=1).max() > 2.9

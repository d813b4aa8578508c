"""From a displacement of the radial map to the mesh, with exact displacements."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from raydent.evaluation.ground_truth import GroundTruth
from raydent.geometry import radial_map, rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import Surface
from raydent.teeth.crown import extract_crown
from raydent.teeth.debris import find_debris_points, remove_debris
from raydent.teeth.deformation import deform_scan, taper_deformation
from raydent.teeth.displacement import compute_detail_removal_weights
from raydent.teeth.holes import find_holes
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import SimulatedMolar
from raydent.teeth.simulator.alterations import ALTERATIONS
from raydent.teeth.template import apply_smoothstep
from tests.mesh_reference import count_invalid_faces

MOLAR = SimulatedMolar(900)
GRIDS = {"coarse": lambda image: image, "fine": radial_map.upsample_images}


@pytest.fixture(scope="module")
def template(dataset):
    return dataset.template


@pytest.fixture(scope="module")
def scan():
    return MOLAR.generate_scan(20, ring_count=28)


def align_scan(scan, template):
    pose = find_pose(scan, template, "right")
    return scan, pose, extract_crown(scan, pose, template, 0), template


def compute_exact_displacement(aligned, truth):
    _, pose, crown, template = aligned
    mesh = rigid_transform.transform_surface(pose.transform, truth)
    true_pose = replace(pose, radii=template.chart.compute_radial_map(mesh), faces=truth.faces)
    return extract_crown(truth, true_pose, template, 0).fine_radii - crown.fine_radii


def create_wear(template, depth_mm):
    return -depth_mm * template.taper_weights * template.compute_wear_exposure(template.radii)


def join_meshes(first, second):
    faces = np.r_[first.faces, second.faces + len(first.vertices)]
    return Surface(np.r_[first.vertices, second.vertices], faces)


def compute_volume_change_mm3(scan, vertices):
    before, after = (
        np.linalg.det(points[scan.faces]).sum() for points in (scan.vertices, vertices)
    )
    return (after - before) / 6


def test_detail_removal_weights_rise_between_thresholds_for_either_sign():
    weights = compute_detail_removal_weights(np.array([0, 0.1, -0.175, 0.175, 0.25, -3]))
    np.testing.assert_allclose(weights, [0, 0, 0.5, 0.5, 1, 1], atol=1e-12)


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", ALTERATIONS)
def test_exact_displacement_reproduces_true_surface(scan, template, name, is_reversed):
    rng = np.random.default_rng(0)
    vertices = ALTERATIONS[name](scan.vertices, MOLAR.find_cusp_tips(scan.vertices), rng)
    transform = rigid_transform.sample_random_transform(rng)
    source, truth = (
        rigid_transform.transform_surface(transform, mesh)
        for mesh in (scan, Surface(vertices, scan.faces))[:: -1 if is_reversed else 1]
    )
    aligned = align_scan(source, template)
    result = deform_scan(*aligned, compute_exact_displacement(aligned, truth))
    scores = GroundTruth.from_surface(source, truth).score_vertices(result.vertices)
    assert np.divide(*scores["error"][0]) < 0.05
    assert np.divide(*scores["elsewhere_mm"][0]) < 0.002
    assert count_invalid_faces(source.vertices, result.vertices, source.faces) == (0, 0)
    if name != "wall":  # Its change continues beyond the template's region.
        expected_mm3 = compute_volume_change_mm3(source, truth.vertices)
        assert result.change.volume_mm3 == pytest.approx(expected_mm3, rel=0.03)


def test_overhanging_attachment_leaves_no_outline(template):
    truth = MOLAR.generate_scan(20, ring_count=64)
    inside_mm = ([1.5, 0.7] - np.abs(truth.vertices[:, [0, 2]] - [0, 2.6])).min(axis=1)
    heights_mm = 0.9 * apply_smoothstep(0.5 + inside_mm / 0.2) * (truth.vertices[:, 1] > 3)
    source = Surface(truth.vertices + np.outer(heights_mm, [0, 1, 0.9]), truth.faces)
    aligned = align_scan(source, template)
    vertices = deform_scan(*aligned, compute_exact_displacement(aligned, truth)).vertices
    assert compute_surface_distances_mm(vertices, truth).max() < 0.1
    assert count_invalid_faces(source.vertices, vertices, source.faces) == (0, 0)


@pytest.mark.parametrize("grid", GRIDS)
def test_zero_displacement_keeps_vertices_identical(scan, template, grid):
    result = deform_scan(*align_scan(scan, template), GRIDS[grid](np.zeros((64, 64))))
    assert np.array_equal(result.vertices, scan.vertices)
    assert not result.change_mm.any()
    assert result.change.volume_mm3 == 0


def test_small_displacement_keeps_detail_finer_than_map(scan, template):
    rough = replace(scan, vertices=np.random.default_rng(0).normal(scan.vertices, 0.02))
    result = deform_scan(*align_scan(rough, template), np.full((128, 128), -0.05))
    distances_mm = np.linalg.norm(result.vertices - rough.vertices, axis=1)
    np.testing.assert_allclose(distances_mm[rough.vertices[:, 2] > 3], 0.05, atol=1e-9)


def create_hollow_crown(scan, inner_scale):
    """Return `scan`, joined at its boundary to a smaller copy that follows it in vertex order."""
    mesh = trimesh.Trimesh(scan.vertices, scan.faces, process=False)
    a, b = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)].T
    hollow = join_meshes(scan, Surface(inner_scale * scan.vertices, scan.faces[:, ::-1]))
    count = len(scan.vertices)
    rim = np.r_[np.c_[b, a, a + count], np.c_[b, a + count, b + count]]
    return replace(hollow, faces=np.r_[hollow.faces, rim])


def test_hollow_crown_moves_outer_surface_fully_and_interior_not_at_all(scan, template):
    hollow, count = create_hollow_crown(scan, 0.86), len(scan.vertices)
    displacement_mm = GRIDS["fine"](template.extend_past_border(np.full((1, 64, 64), -0.3))[0])
    result = deform_scan(*align_scan(hollow, template), displacement_mm)
    expected = deform_scan(*align_scan(scan, template), displacement_mm)
    assert np.array_equal(result.vertices[count:], hollow.vertices[count:])
    is_above_margin = scan.vertices[:, 2] > 2.5
    np.testing.assert_allclose(
        result.vertices[:count][is_above_margin], expected.vertices[is_above_margin], atol=0.01
    )


@pytest.mark.parametrize("grid", GRIDS)
def test_wear_deeper_than_wall_does_not_perforate_hollow_crown(scan, template, grid):
    hollow = create_hollow_crown(scan, 0.8)
    result = deform_scan(*align_scan(hollow, template), GRIDS[grid](create_wear(template, 2.2)))
    assert count_invalid_faces(hollow.vertices, result.vertices, hollow.faces) == (0, 0)
    assert result.change_mm.min() < -0.8
    if grid == "fine":
        expected_mm3 = compute_volume_change_mm3(hollow, result.vertices)
        assert result.change.volume_mm3 == pytest.approx(expected_mm3, rel=0.03)


def add_speck(scan):
    speck = trimesh.creation.icosphere(2, 0.5)
    tip = MOLAR.find_cusp_tips(scan.vertices)[0]
    return join_meshes(scan, Surface(speck.vertices + 1.25 * tip, speck.faces))


def test_growth_stops_at_debris_and_is_measured_so(scan, template):
    dirty, displacement_mm = add_speck(scan), GRIDS["fine"](-create_wear(template, 2))
    result = deform_scan(*align_scan(dirty, template), displacement_mm)
    unobstructed = deform_scan(*align_scan(scan, template), displacement_mm)
    assert count_invalid_faces(dirty.vertices, result.vertices, dirty.faces) == (0, 0)
    assert result.change.volume_mm3 < 0.98 * unobstructed.change.volume_mm3
    expected_mm3 = compute_volume_change_mm3(dirty, result.vertices)
    assert result.change.volume_mm3 == pytest.approx(expected_mm3, rel=0.01)


@pytest.mark.parametrize("is_cloud", [False, True])
@pytest.mark.parametrize("grid", GRIDS)
def test_debris_neither_moves_nor_affects_result(scan, template, grid, is_cloud):
    dirty = add_speck(scan)
    if is_cloud:
        dirty, scan = (Surface.from_arrays(mesh.vertices) for mesh in (dirty, scan))
    displacement_mm = GRIDS[grid](create_wear(template, 1))
    result, expected = (
        deform_scan(*align_scan(mesh, template), displacement_mm) for mesh in (dirty, scan)
    )
    count = len(scan.vertices)
    assert np.array_equal(result.vertices[count:], dirty.vertices[count:])
    np.testing.assert_allclose(result.vertices[:count], expected.vertices, atol=1e-9)
    assert result.change.volume_mm3 == pytest.approx(expected.change.volume_mm3)


@pytest.mark.parametrize("point_count", [400, 2048, 20_000])
def test_random_samples_of_tooth_have_no_debris(scan, point_count):
    for seed in range(10):
        points = sample_surface_points(scan, point_count, np.random.default_rng(seed))
        assert not find_debris_points(points).any()


def test_mesh_with_rounded_copies_of_vertices_moves_like_welded_mesh(scan, template):
    corners = np.random.default_rng(0).normal(scan.vertices[scan.faces.ravel()], 1e-5)
    soup = Surface(corners, np.arange(len(corners)).reshape(-1, 3))
    displacement_mm = GRIDS["fine"](create_wear(template, 1))
    result, expected = (
        deform_scan(*align_scan(mesh, template), displacement_mm) for mesh in (soup, scan)
    )
    assert np.abs(result.vertices - expected.vertices[scan.faces.ravel()]).mean() < 0.002


@pytest.mark.parametrize("gap_mm", [0, 1e-3])
def test_unwelded_faces_are_not_debris(scan, gap_mm):
    corners = np.random.default_rng(0).normal(scan.vertices[scan.faces.ravel()], gap_mm)
    soup = Surface(corners, np.arange(len(corners)).reshape(-1, 3))
    assert np.array_equal(remove_debris(soup).faces, soup.faces)


@pytest.mark.parametrize("grid", GRIDS)
def test_hole_is_bridged_measured_and_reported(scan, template, grid):
    tip = MOLAR.find_cusp_tips(scan.vertices)[0]
    is_removed = (np.linalg.norm(scan.vertices - tip, axis=1) < 2.2)[scan.faces].any(axis=1)
    whole = align_scan(scan, template)
    damaged = align_scan(replace(scan, faces=scan.faces[~is_removed]), template)
    displacement_mm = GRIDS[grid](create_wear(template, 1))
    result, expected = (deform_scan(*aligned, displacement_mm) for aligned in (damaged, whole))
    assert result.change.volume_mm3 == pytest.approx(expected.change.volume_mm3, rel=0.03)
    tapered = taper_deformation(result, *damaged[:2], template, np.ones(len(scan.vertices)))
    assert tapered.change.volume_mm3 == pytest.approx(expected.change.volume_mm3, rel=0.1)
    removed_mm2 = trimesh.triangles.area(scan.vertices[scan.faces[is_removed]]).sum()
    assert whole[1].fit.coverage - damaged[1].fit.coverage == pytest.approx(
        removed_mm2 / template.area_mm2[template.region_mask].sum(), rel=0.25
    )


def test_holes_include_narrowly_open_gap_but_not_wide_recession():
    rows, columns = np.indices((64, 64)) - 32
    is_hole = np.hypot(rows, columns - 14) < 8
    is_channel = (np.abs(rows) < 2) & (columns > 14)
    is_missing = is_hole | is_channel | (np.hypot(rows, columns) > 28) | (columns < -15)
    holes = find_holes(np.where(is_missing, np.nan, 5.0))
    assert holes[is_hole].mean() > 0.95
    assert not holes[columns < 0].any()

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.chart import SPHERICAL_CHART
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import Surface
from raydent.teeth.crown import extract_crown
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import SimulatedMolar
from raydent.teeth.template_builder import build_reference_template


def compute_mean_distance_mm(first, second, points):
    return np.linalg.norm(
        rigid_transform.transform_points(first, points)
        - rigid_transform.transform_points(second, points),
        axis=1,
    ).mean()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), age=st.integers(14, 80), is_left=st.booleans())
def test_find_pose_is_invariant_to_input_frame(dataset, seed, age, is_left):
    scan = SimulatedMolar(seed).generate_scan(age, ring_count=20)
    transform = rigid_transform.sample_random_transform(
        np.random.default_rng(seed), max_translation_mm=500
    )
    transform = transform @ rigid_transform.X_REFLECTION if is_left else transform
    pose = find_pose(rigid_transform.transform_surface(transform, scan), dataset.template)
    assert pose.side == ("left" if is_left else "right")
    assert np.allclose(pose.transform[:3, :3] @ pose.transform[:3, :3].T, np.eye(3))
    upright = find_pose(scan, dataset.template).transform
    assert compute_mean_distance_mm(pose.transform @ transform, upright, scan.vertices) < 0.02
    assert upright[2, 2] > 0.97


def test_find_pose_keeps_small_tooth_upright(dataset):
    scan = rigid_transform.transform_surface(
        np.diag([0.86, 0.86, 1, 1]), SimulatedMolar(3).generate_scan(20)
    )
    assert find_pose(scan, dataset.template).transform[2, 2] > 0.99


@pytest.mark.parametrize("seed", range(5))
def test_find_pose_accepts_flattened_crown(dataset, seed):
    scan = SimulatedMolar(seed).generate_scan(80)
    flattened = Surface(np.minimum(scan.vertices, [99, 99, 3.5]), scan.faces)
    assert find_pose(flattened, dataset.template, "right").transform[2, 2] > 0.95


def convert_to_surface(mesh):
    return Surface.from_arrays(mesh.vertices, mesh.faces)


TOOTH = SimulatedMolar(0).generate_scan(20)
TWO_TEETH = np.concatenate([TOOTH.vertices + np.array([10 * k, 0, 0]) for k in range(2)])


@pytest.mark.parametrize(
    ("scan", "cause"),
    [
        (Surface(TOOTH.vertices / 1000, TOOTH.faces), "metres"),
        (Surface(TOOTH.vertices / 25.4, TOOTH.faces), "inches"),
        (Surface(TOOTH.vertices * 1000, TOOTH.faces), "micrometres"),
        (Surface(TOOTH.vertices * [0.65, 0.85, 1], TOOTH.faces), "expected kind"),
        (Surface.from_arrays(TWO_TEETH), "expected kind"),
        (convert_to_surface(trimesh.creation.icosphere(3, 5.5)), "expected kind"),
        (convert_to_surface(trimesh.creation.box([10, 11, 7])), "expected kind"),
        (convert_to_surface(trimesh.creation.cylinder(5.5, 7)), "expected kind"),
        (Surface.from_arrays(np.random.default_rng(0).uniform(-5, 5, (3000, 3))), "expected kind"),
        (Surface.from_arrays(np.outer(np.linspace(0, 12, 500), [1, 0, 0])), "expected kind"),
        (Surface.from_arrays([[0, 0, 0], [9, 0, 0], [0, 9, 0]], [[0, 1, 2]]), "expected kind"),
        (Surface.from_arrays(np.zeros((5, 3))), "across"),
    ],
)
def test_find_pose_rejects_wrong_units_and_non_molars(dataset, scan, cause):
    with pytest.raises(ScanError, match=cause):
        find_pose(scan, dataset.template)


def test_premolar_template_rejects_molars():
    template = build_reference_template(FdiNumber(14))
    for seed in range(10):
        with pytest.raises(ScanError):
            find_pose(SimulatedMolar(seed).generate_scan(30, ring_count=20), template)


def test_extract_crown_is_independent_of_gum_line(dataset):
    def compute_height_quantiles_mm(gum_age):
        scan = SimulatedMolar(5).generate_series([30], gum_age=gum_age)[0]
        points = extract_crown(
            scan, find_pose(scan, dataset.template), dataset.template, 20000
        ).points
        return np.quantile(points[:, 2], [0.01, 0.1, 0.5])

    assert compute_height_quantiles_mm(14) == pytest.approx(
        compute_height_quantiles_mm(89), abs=0.1
    )


def test_radial_map_returns_exact_outermost_intersection():
    inner, outer = trimesh.creation.box([4, 4, 4]), trimesh.creation.box([8, 10, 12])
    radii = SPHERICAL_CHART.compute_radial_map(convert_to_surface(inner + outer))
    expected = (np.array([4, 5, 6]) / np.abs(SPHERICAL_CHART.ray_directions)).min(axis=-1)
    assert np.allclose(radii[SPHERICAL_CHART.disk_mask], expected[SPHERICAL_CHART.disk_mask])


def test_surface_sampling_is_uniform_by_area():
    vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 5], [3, 0, 5], [0, 1, 5]]
    mesh = Surface.from_arrays(vertices, [[0, 1, 2], [3, 4, 5]])
    points = sample_surface_points(mesh, 20000, np.random.default_rng(0))
    large_face_points = points[points[:, 2] > 1]
    assert len(large_face_points) / len(points) == pytest.approx(0.75, abs=0.02)
    assert large_face_points.mean(axis=0) == pytest.approx([1, 1 / 3, 5], abs=0.03)


def test_extend_past_border_preserves_region_and_tapers_smoothly():
    coverage = (np.linalg.norm(SPHERICAL_CHART.grid_coordinates, axis=-1) < 0.6).astype(float)
    template = replace(build_reference_template(FdiNumber(16)), seen=coverage)
    (image,) = template.extend_past_border(template.region_mask[None] * 0.5)
    assert (image[template.region_mask] == 0.5).all()
    assert image[0].max() == 0
    assert np.abs(np.diff(image)).max() < 0.1


@pytest.mark.skipif("RAYDENT_REAL_DATA" not in os.environ, reason="needs real teeth")
def test_real_premolar_template_rejects_nearly_all_real_molars(tmp_path):
    data_directory = Path(os.environ["RAYDENT_REAL_DATA"])
    outcomes = prepare_dataset(
        data_directory / "jaws", data_directory / "jaws/ages.csv", tmp_path, tooth=FdiNumber(14)
    )
    assert all(outcome.pose for outcome in outcomes)
    template, molars, accepted_count = (
        Dataset(tmp_path).template,
        list(data_directory.glob("molars/*.ply")),
        0,
    )
    for path in molars:
        with suppress(ScanError):
            accepted_count += bool(find_pose(read_scan(path).surface, template))
    assert accepted_count < 0.03 * len(molars)

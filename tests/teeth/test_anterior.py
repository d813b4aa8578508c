"""Incisors and canines: their simulator, charts, registration and comparison."""

import numpy as np
import pytest
import trimesh

from raydent.errors import RaydentError, ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.chart import SPHERICAL_CHART
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import Surface
from raydent.teeth.compare import compare
from raydent.teeth.crown import extract_crown
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import create_simulated_tooth
from raydent.teeth.template import Template
from raydent.teeth.template_builder import build_reference_template, generate_reference_teeth

RIGHT_TEETH = [11, 12, 13, 41, 42, 43]


def apply_random_pose(surface, seed):
    transform = rigid_transform.sample_random_transform(np.random.default_rng(seed))
    return rigid_transform.transform_surface(transform, surface)


def compute_cone_volume_mm3(surface):
    """Return the signed volume between `surface` and the origin: positive for outward faces."""
    return np.linalg.det(surface.vertices[surface.faces]).sum() / 6


# Mean mesiodistal widths of real teeth, from Wheeler's Dental Anatomy and 3D-IOSSeg.
@pytest.mark.parametrize(
    ("fdi", "width_mm"), [(11, 8.6), (22, 7.0), (13, 7.9), (31, 5.4), (42, 6.0), (33, 7.0)]
)
def test_simulated_tooth_is_an_outward_disk_that_only_loses_material(fdi, width_mm):
    widths_mm = []
    for seed in range(12):
        young, old = create_simulated_tooth(fdi, seed).generate_series([12, 72], 40, 24)
        mesh = trimesh.Trimesh(young.vertices, young.faces, process=False)
        assert (mesh.euler_number, mesh.is_winding_consistent) == (1, True)
        assert compute_cone_volume_mm3(young) > compute_cone_volume_mm3(old) > 0
        assert 0.3 < young.vertices[:, 2].max() - old.vertices[:, 2].max() < 2.5
        widths_mm.append(np.ptp(young.vertices[:, 0]))
    assert np.mean(widths_mm) == pytest.approx(width_mm, abs=0.4)
    assert np.std(widths_mm) > 0.15


@pytest.mark.parametrize("fdi", [14, 26, 46])
def test_factory_rejects_teeth_without_a_simulator(fdi):
    with pytest.raises(RaydentError, match=f"tooth {fdi} is not simulated"):
        create_simulated_tooth(fdi, 0)


@pytest.mark.parametrize("fdi", RIGHT_TEETH)
def test_stretched_chart_doubles_the_cells_on_the_edge(fdi):
    tooth = generate_reference_teeth(FdiNumber(fdi), 1)[0]
    spherical_count, stretched_count = (
        np.sum(
            chart.compute_points(chart.compute_radial_map(tooth))[..., 2]
            > tooth.vertices[:, 2].max() - 1
        )
        for chart in (SPHERICAL_CHART, build_reference_template(FdiNumber(fdi)).chart)
    )
    assert stretched_count > 2 * spherical_count


@pytest.mark.parametrize("fdi", [11, 22, 23, 41, 32, 43])
@pytest.mark.parametrize("is_cloud", [False, True])
def test_find_pose_recovers_orientation_and_fine_surface(fdi, is_cloud):
    rng, tooth = np.random.default_rng(fdi), FdiNumber(fdi)
    template = build_reference_template(tooth)
    mesh = create_simulated_tooth(fdi, 100).generate_scan(rng.uniform(15, 80))
    points = sample_surface_points(mesh, 8000, rng)
    motion = rigid_transform.sample_random_transform(rng)
    scan = rigid_transform.transform_surface(
        motion, Surface.from_arrays(points) if is_cloud else mesh
    )
    pose = find_pose(scan, template, tooth.side)
    transform = pose.transform @ motion
    assert np.diag(transform)[1:3].min() > 0.98
    offsets_mm = template.chart.fine.compute_radial_offsets_mm(
        extract_crown(scan, pose, template, 0).fine_radii,
        rigid_transform.transform_points(transform, points),
    )
    assert np.mean(np.abs(offsets_mm) < 0.03) > 0.85


@pytest.mark.parametrize("fdi", [11, 13, 41])
def test_anterior_template_rejects_a_molar_and_a_sphere(fdi):
    sphere = trimesh.creation.icosphere(3, 4.0)
    molar = create_simulated_tooth(16, 0).generate_scan(20, 16)
    for scan in (molar, Surface.from_arrays(sphere.vertices, sphere.faces)):
        with pytest.raises(ScanError, match="expected kind"):
            find_pose(scan, build_reference_template(FdiNumber(fdi)))


def test_template_arrays_keep_chart_and_kind():
    template = build_reference_template(FdiNumber(11))
    restored = Template.from_arrays(template.to_arrays())
    assert (restored.chart, restored.is_anterior) == (template.chart, True)


@pytest.mark.parametrize("fdi", [11, 13, 41])
def test_compare_rejects_another_persons_tooth(fdi):
    first, second = (create_simulated_tooth(fdi, seed).generate_scan(30, 24) for seed in (100, 101))
    with pytest.raises(ScanError, match="not the same tooth"):
        compare(first, second)


@pytest.mark.parametrize("fdi", [11, 23, 31])
def test_compare_measures_wear_without_a_tooth_number(fdi):
    tooth = create_simulated_tooth(fdi, 100)
    before, same_mesh_after = tooth.generate_series([30, 55], 30)
    expected_mm3 = compute_cone_volume_mm3(same_mesh_after) - compute_cone_volume_mm3(before)
    comparison = compare(
        apply_random_pose(before, 0), apply_random_pose(tooth.generate_scan(55, 46), 1)
    )
    assert comparison.change.volume_mm3 == pytest.approx(expected_mm3, rel=0.1)

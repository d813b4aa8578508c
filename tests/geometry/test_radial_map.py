import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import Delaunay

from raydent.errors import ScanError
from raydent.geometry import delaunay
from raydent.geometry.chart import SPHERICAL_CHART
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import Surface
from raydent.teeth.simulator import SimulatedMolar

for_each_seed = given(st.integers(0, 10**6))
with_few_examples = settings(max_examples=8, deadline=None, derandomize=True)


@with_few_examples
@for_each_seed
def test_radial_map_matches_brute_force_ray_casting(seed):
    rng = np.random.default_rng(seed)
    sphere = trimesh.creation.icosphere(2, radius=5)
    vertices = sphere.vertices * rng.uniform(0.7, 1.3, (len(sphere.vertices), 1)) + rng.normal(
        0, 0.5, 3
    )
    mesh = Surface.from_arrays(vertices, sphere.faces)
    barycentric_weights = (
        np.linalg.inv(mesh.vertices[mesh.faces].mT)
        @ SPHERICAL_CHART.ray_directions[SPHERICAL_CHART.disk_mask].T
    )
    expected = np.where(
        (barycentric_weights >= 0).all(axis=1), 1 / barycentric_weights.sum(axis=1), 0
    ).max(axis=0)
    np.testing.assert_allclose(
        SPHERICAL_CHART.compute_radial_map(mesh)[SPHERICAL_CHART.disk_mask], expected
    )


def test_radial_map_rejects_scrambled_faces():
    tooth = SimulatedMolar(0).generate_scan(20, ring_count=90)
    scrambled = Surface(np.random.default_rng(0).permutation(tooth.vertices), tooth.faces)
    with pytest.raises(ScanError, match="scrambled"):
        SPHERICAL_CHART.compute_radial_map(scrambled)


@with_few_examples
@for_each_seed
def test_triangulate_pixels_matches_most_qhull_triangles(seed):
    pixels = np.random.default_rng(seed).integers(0, 600, (300, 2))
    actual, expected = delaunay.triangulate_pixels(*pixels.T), Delaunay(pixels).simplices
    actual, expected = (
        {frozenset(face) for face in faces.tolist()} for faces in (actual, expected)
    )
    assert len(actual & expected) > 0.85 * len(expected)


@pytest.mark.parametrize(("count", "tolerance_mm"), [(1500, 0.03), (10_000, 0.01), (200_000, 0.01)])
def test_cloud_radial_map_matches_mesh_without_holes(count, tolerance_mm):
    tooth = SimulatedMolar(1).generate_scan(40)
    points = sample_surface_points(tooth, count, np.random.default_rng(0))
    errors_mm = SPHERICAL_CHART.compute_radial_map(
        Surface(points, SPHERICAL_CHART.triangulate_cloud(points))
    ) - SPHERICAL_CHART.compute_radial_map(tooth)
    errors_mm = np.abs(errors_mm[np.linalg.norm(SPHERICAL_CHART.grid_coordinates, axis=-1) < 0.7])
    assert errors_mm.mean() < tolerance_mm


def test_sphere_normals_point_outward():
    normals = SPHERICAL_CHART.compute_normals(np.full(SPHERICAL_CHART.disk_mask.shape, 5.0))
    assert (normals * SPHERICAL_CHART.ray_directions).sum(axis=-1)[
        SPHERICAL_CHART.disk_mask
    ].min() > 0.999

"""Stretched charts, on both grids, against shapes with known radii, normals and volumes."""

import numpy as np
import pytest
import trimesh

from raydent.geometry.chart import Chart
from raydent.geometry.radial_map import upsample_images
from raydent.geometry.surface import Surface

SEMI_AXES_MM = np.array([4.0, 3.0, 7.0])


@pytest.fixture(params=[(seed, size) for seed in range(3) for size in (64, 128)], ids=str)
def chart(request):
    seed, size = request.param
    return Chart(tuple(np.random.default_rng(seed).lognormal(0, 0.3 * seed, 3)), size)


def compute_ellipsoid_radii(chart):
    return 1 / np.linalg.norm(chart.ray_directions / SEMI_AXES_MM, axis=-1)


def test_cast_returns_real_distances_along_unit_rays(chart):
    box = trimesh.creation.box(2 * SEMI_AXES_MM).subdivide().subdivide().subdivide()
    radii = chart.compute_radial_map(Surface.from_arrays(box.vertices, box.faces))
    expected = (SEMI_AXES_MM / np.abs(chart.ray_directions)).min(axis=-1)
    np.testing.assert_allclose(np.linalg.norm(chart.ray_directions, axis=-1), 1)
    np.testing.assert_allclose(radii[chart.disk_mask], expected[chart.disk_mask])


def test_projection_inverts_compute_points(chart):
    radii = compute_ellipsoid_radii(chart)
    projections = chart.project_points(chart.compute_points(radii)[chart.disk_mask])
    expected = [*np.nonzero(chart.disk_mask), radii[chart.disk_mask]]
    np.testing.assert_allclose(projections, expected, atol=1e-6)


def test_solid_angles_integrate_ellipsoid_volume(chart):
    volumes_mm3 = compute_ellipsoid_radii(chart) ** 3 * chart.solid_angles_sr / 3
    is_upper_half = chart.ray_directions[..., 2] > 0
    expected_mm3 = 2 / 3 * np.pi * SEMI_AXES_MM.prod()
    assert volumes_mm3[is_upper_half].sum() == pytest.approx(expected_mm3, rel=0.01)


def test_normals_match_ellipsoid_gradient(chart):
    radii = compute_ellipsoid_radii(chart)
    expected = trimesh.unitize((chart.compute_points(radii) / SEMI_AXES_MM**2)[chart.disk_mask])
    assert (chart.compute_normals(radii)[chart.disk_mask] * expected).sum(axis=1).min() > 0.999


def test_upsampled_coarse_map_matches_fine_map(chart):
    coarse = upsample_images(compute_ellipsoid_radii(chart.resize_grid(64)))
    errors_mm = (coarse - compute_ellipsoid_radii(chart.fine))[6:-6, 6:-6]
    assert np.abs(errors_mm[chart.fine.disk_mask[6:-6, 6:-6]]).max() < 0.005


@pytest.mark.parametrize("scales", [(1, 1), (1, 0, 1), (1, np.nan, 1)])
def test_chart_rejects_invalid_scales(scales):
    with pytest.raises(ValueError, match="three positive numbers"):
        Chart(scales)

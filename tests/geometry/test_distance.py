import numpy as np
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.surface import Surface


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_surface_distances_match_brute_force_search(seed):
    rng = np.random.default_rng(seed)
    faces = np.array([rng.choice(30, 3, replace=False) for _ in range(15)])
    mesh, points = Surface.from_arrays(rng.normal(size=(30, 3)), faces), rng.normal(0, 2, (50, 3))
    expected = trimesh.proximity.closest_point_naive(
        trimesh.Trimesh(mesh.vertices, faces, process=False), points
    )[1]
    assert np.allclose(compute_surface_distances_mm(points, mesh), expected, atol=1e-6)

"""Detection and repair of flipped and intersecting faces, against naive references."""

import numpy as np
import pytest
import trimesh

from raydent.errors import ScanError
from raydent.geometry import adjacency
from raydent.geometry.face_repair import repair_faces
from raydent.geometry.intersections import find_intersecting_pairs
from raydent.geometry.surface import Surface
from tests import mesh_reference


def create_sphere(radius_mm=5.0, subdivisions=3):
    mesh = trimesh.creation.icosphere(subdivisions, radius_mm)
    return Surface.from_arrays(mesh.vertices, mesh.faces)


def split_into_slivers(mesh, rng):
    """Split a third of the faces at a point that is 1e-6 to 0.01 of the way from an edge."""
    is_split = rng.random(len(mesh.faces)) < 0.3
    a, b, c = mesh.faces[is_split].T
    midpoints = (mesh.vertices[a] + mesh.vertices[b]) / 2
    fractions = 10 ** rng.uniform(-6, -2, (len(a), 1))
    new = len(mesh.vertices) + np.arange(len(a))
    return Surface(
        np.r_[mesh.vertices, midpoints + fractions * (mesh.vertices[c] - midpoints)],
        np.r_[mesh.faces[~is_split], np.c_[a, b, new], np.c_[b, c, new], np.c_[c, a, new]],
    )


def apply_waves(vertices, rng, amplitude_mm):
    """Displace the vertices above z = 0 by a smooth random field."""
    waves = np.sin(vertices @ rng.normal(size=(3, 3)) + rng.uniform(0, 6, 3))
    return vertices + amplitude_mm * waves * (vertices[:, 2:] / 2).clip(0, 1)


@pytest.mark.parametrize("seed", range(4))
def test_intersecting_pairs_match_naive_reference(seed):
    rng = np.random.default_rng(seed)
    sphere = create_sphere()
    vertices = sphere.vertices + rng.normal(0, 0.35, sphere.vertices.shape)
    faces = np.r_[sphere.faces, rng.permutation(len(vertices))[:30].reshape(-1, 3)]  # Large faces.
    is_query = rng.random(len(faces)) < 0.5 ** (2 * seed)
    expected = {
        pair
        for pair in mesh_reference.list_intersecting_pairs(vertices, faces)
        if is_query[list(pair)].any()
    }
    pairs = find_intersecting_pairs(Surface(vertices, faces), is_query)
    assert expected
    assert set(map(tuple, np.sort(pairs).tolist())) == expected


def test_intersection_search_rejects_crowded_faces():
    sphere = create_sphere()
    faces = np.r_[sphere.faces, np.tile(sphere.faces[0], (10_000, 1))]
    with pytest.raises(ScanError, match="faces at one position"):
        find_intersecting_pairs(Surface(sphere.vertices, faces), np.ones(len(faces), bool))


def test_component_labels_match_trimesh():
    faces = np.random.default_rng(0).integers(600, size=(200, 3))
    labels = adjacency.label_components(faces, np.ones(600, bool))
    edges = trimesh.geometry.faces_to_edges(faces)
    for component in trimesh.graph.connected_components(edges, nodes=np.arange(600)):
        assert (labels[component] == component.min()).all()


@pytest.mark.parametrize("amplitude_mm", [0.3, 1.0, 3.0])
@pytest.mark.parametrize("seed", range(3))
def test_repair_leaves_no_invalid_face_in_nested_sliver_meshes(seed, amplitude_mm):
    rng = np.random.default_rng(seed)
    outer, inner = split_into_slivers(create_sphere(), rng), create_sphere(4.5, 2)
    mesh = Surface(
        np.r_[outer.vertices, inner.vertices], np.r_[outer.faces, inner.faces + len(outer.vertices)]
    )
    deformed = np.r_[apply_waves(outer.vertices, rng, amplitude_mm), inner.vertices]
    assert mesh_reference.count_flipped_faces(mesh.vertices, deformed, mesh.faces) > 0
    repaired = repair_faces(mesh, deformed)
    assert mesh_reference.count_invalid_faces(mesh.vertices, repaired, mesh.faces) == (0, 0)
    is_unmoved = (deformed == mesh.vertices).all(axis=1)
    assert np.array_equal(repaired[is_unmoved], mesh.vertices[is_unmoved])
    assert np.abs(repaired - mesh.vertices).max() > 0.25


def test_repair_of_slivers_changes_only_their_neighborhood_and_survives_float32():
    rng = np.random.default_rng(0)
    mesh = split_into_slivers(create_sphere(), rng)
    deformed = apply_waves(mesh.vertices, rng, 0.2)
    repaired = repair_faces(mesh, deformed)
    # The waves bend an edge by up to 0.05 mm, which a sliver along it must not follow.
    assert 0 < np.abs(repaired - deformed).max() < 0.05
    is_thin = trimesh.triangles.area(mesh.vertices[mesh.faces]) < 0.01
    assert (
        np.isin(np.flatnonzero((repaired != deformed).any(axis=1)), mesh.faces[is_thin]).mean()
        > 0.9
    )
    is_moved = (repaired != mesh.vertices).any(axis=1)
    saved = repaired.astype(np.float32).astype(float)
    faces = mesh.faces[is_moved[mesh.faces].all(axis=1)]
    assert mesh_reference.count_flipped_faces(mesh.vertices, saved, faces) == 0


def test_repair_keeps_unwelded_mesh_watertight():
    sphere = create_sphere()
    deformed = apply_waves(sphere.vertices, np.random.default_rng(0), 2.0)
    corners = sphere.faces.ravel()
    soup = Surface(sphere.vertices[corners], np.arange(len(corners)).reshape(-1, 3))
    repaired = repair_faces(soup, deformed[corners])
    assert not np.array_equal(repaired, deformed[corners])
    np.testing.assert_allclose(repaired, repair_faces(sphere, deformed)[corners], atol=1e-9)


def test_repair_accepts_seams_at_t_junctions():
    rng, sphere = np.random.default_rng(0), create_sphere()
    split_faces = np.flatnonzero(rng.random(len(sphere.faces)) < 0.3)
    mesh = Surface(*trimesh.remesh.subdivide(sphere.vertices, sphere.faces, split_faces))
    deformed = apply_waves(mesh.vertices, rng, 0.2)
    assert np.array_equal(repair_faces(mesh, deformed), deformed)


def test_repair_accepts_intersections_that_existed_before():
    sphere = create_sphere()
    mesh = Surface(
        np.r_[sphere.vertices, sphere.vertices + np.array([3, 0.1, 0.2])],
        np.r_[sphere.faces, sphere.faces + len(sphere.vertices)],
    )
    assert mesh_reference.list_intersecting_pairs(mesh.vertices, mesh.faces)
    assert np.array_equal(repair_faces(mesh, 1.1 * mesh.vertices), 1.1 * mesh.vertices)

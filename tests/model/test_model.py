import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh

import raydent
from raydent.evaluation.confidence_intervals import estimate_intervals, pool_scores
from raydent.evaluation.ground_truth import GroundTruth
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import parse_scan, serialize_ply
from raydent.geometry.sampling import sample_surface_points
from raydent.model.scan_segmentation import segment_scan
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.config import apply_overrides
from tests import pytorch3d_reference


def as_mesh(surface):
    return trimesh.Trimesh(surface.vertices, surface.faces, process=False)


def compute_mean_distance_mm(first, second):
    return np.linalg.norm(first - second, axis=1).mean()


@pytest.fixture(scope="module")
def young_scan():
    return rigid_transform.transform_surface(
        rigid_transform.sample_random_transform(np.random.default_rng(0)),
        SimulatedMolar(900).generate_scan(20),
    )


@pytest.fixture(scope="module")
def aged_vertices(model, young_scan):
    return model.translate(as_mesh(young_scan), to="old").vertices


@pytest.mark.parametrize(("ages", "to"), [([20, 70], "old"), ([75, 20], "young")])
def test_translate_reduces_error_and_preserves_unchanged_vertices(model, ages, to):
    scores = []
    for seed in range(1000, 1012):
        scan, truth = SimulatedMolar(seed).generate_series(ages, gum_age=ages[0], ring_count=24)
        scores.append(
            GroundTruth.from_surface(scan, truth).score_vertices(
                model.translate(as_mesh(scan), to).vertices
            )
        )
    estimates = estimate_intervals(pool_scores(scores))
    assert estimates["error"]["value"] < 0.8
    assert estimates["elsewhere_mm"]["value"] < 0.06


def test_translate_round_trip_restores_scan(model, young_scan, aged_vertices):
    round_trip = model.translate(
        trimesh.Trimesh(aged_vertices, young_scan.faces, process=False), to="young"
    )
    assert compute_mean_distance_mm(round_trip.vertices, young_scan.vertices) < min(
        0.03, compute_mean_distance_mm(aged_vertices, young_scan.vertices) / 4
    )


def close_mesh(mesh):
    boundary_edges = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    fan = np.c_[boundary_edges[:, ::-1], np.full(len(boundary_edges), len(mesh.vertices))]
    vertices = np.r_[mesh.vertices, [mesh.vertices[boundary_edges[:, 0]].mean(axis=0)]]
    return trimesh.Trimesh(vertices, np.r_[mesh.faces, fan], process=False)


def randomize_winding(mesh):
    flip = np.random.default_rng(0).random(len(mesh.faces)) < 0.5
    faces = np.where(flip[:, None], mesh.faces[:, ::-1], mesh.faces)
    return trimesh.Trimesh(mesh.vertices, faces, process=False)


MESH_VARIANTS = {
    "closed": close_mesh,
    "closed cloud": lambda m: trimesh.PointCloud(
        np.r_[m.vertices, close_mesh(m).sample(4000, seed=0)]
    ),
    "rewound": randomize_winding,
    "denser": lambda mesh: mesh.subdivide(),
    "cloud": lambda mesh: trimesh.PointCloud(mesh.vertices),
}


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("variant", MESH_VARIANTS)
def test_translate_is_invariant_to_pose_and_mesh_representation(
    model, young_scan, aged_vertices, variant, mirrored
):
    transform = rigid_transform.sample_random_transform(np.random.default_rng(1))
    transform = transform @ rigid_transform.X_REFLECTION if mirrored else transform
    result = model.translate(
        MESH_VARIANTS[variant](as_mesh(rigid_transform.transform_surface(transform, young_scan))),
        to="old",
    )
    assert (
        compute_mean_distance_mm(
            result.vertices[: len(aged_vertices)],
            rigid_transform.transform_points(transform, aged_vertices),
        )
        < 0.01
    )


def test_translate_does_not_move_base_of_closed_crown(model, young_scan):
    mesh = close_mesh(as_mesh(young_scan))
    assert np.array_equal(model.translate(mesh, to="old").vertices[-1], mesh.vertices[-1])


def test_unused_vertices_neither_move_nor_affect_translation(model, young_scan, aged_vertices):
    center = young_scan.vertices.mean(axis=0)
    unused = np.r_[young_scan.vertices, center + 8 * (young_scan.vertices - center)]
    mesh = trimesh.Trimesh(np.r_[young_scan.vertices, unused], young_scan.faces, process=False)
    scan = segment_scan(model, parse_scan(mesh.export(file_type="off").encode(), "a.off"))
    (translation,) = model.translate_aligned_scans(scan.aligned_scans, 0, 1)
    content = scan.serialize_translations([translation])
    vertices = parse_scan(content, "a.off").surface.vertices
    assert np.array_equal(
        vertices[len(aged_vertices) :], scan.scan_file.surface.vertices[len(aged_vertices) :]
    )
    assert not translation.change_mm[len(aged_vertices) :].any()
    np.testing.assert_allclose(vertices[: len(aged_vertices)], aged_vertices, atol=1e-3)
    assert np.array_equal(model.translate(mesh, to="old").vertices[len(aged_vertices) :], unused)


def test_translated_file_is_marked_as_synthetic(model, young_scan):
    scan = segment_scan(model, parse_scan(serialize_ply(young_scan), "a.PLY"))
    content = scan.serialize_translations(model.translate_aligned_scans(scan.aligned_scans, 0, 1))
    assert content.splitlines()[2] == b"comment SYNTHETIC scan by raydent"
    unchanged = scan.serialize_translations(model.translate_aligned_scans(scan.aligned_scans, 1, 1))
    assert unchanged == serialize_ply(young_scan)


def test_pointclouds_normals_follow_translation(model, young_scan, aged_vertices):
    before, after = (
        trimesh.Trimesh(v, young_scan.faces, process=False)
        for v in (young_scan.vertices, aged_vertices)
    )
    points, normals = (
        [torch.tensor(a).float()] for a in (young_scan.vertices, before.vertex_normals)
    )
    clouds = pytorch3d_reference.import_structures().Pointclouds(points, normals, features=points)
    result = model.translate(clouds, to="old")
    stale_error = compute_mean_distance_mm(before.vertex_normals, after.vertex_normals)
    assert (
        compute_mean_distance_mm(result.normals_packed().numpy(), after.vertex_normals)
        < 0.7 * stale_error
    )
    assert torch.equal(result.features_packed(), points[0])


def test_translate_returns_input_type_and_does_not_mutate_input(model, young_scan, aged_vertices):
    mesh = as_mesh(young_scan)
    mesh.visual.vertex_colors = np.random.default_rng(0).integers(0, 255, (len(aged_vertices), 4))
    result = model.translate(mesh, to="OLD")
    assert np.array_equal(mesh.vertices, young_scan.vertices)
    assert np.array_equal(result.vertices, aged_vertices)
    assert np.array_equal(result.faces, mesh.faces)
    assert np.array_equal(result.visual.vertex_colors, mesh.visual.vertex_colors)
    points = sample_surface_points(young_scan, 2048, np.random.default_rng(0)).astype(np.float32)
    array, tensor = model.translate(points, "old"), model.translate(torch.tensor(points), "old")
    assert (array.dtype, tensor.dtype) == (np.float32, torch.float32)
    assert np.array_equal(array, tensor.numpy())
    assert compute_mean_distance_mm(array, points) > 0.02


def test_translate_preserves_pytorch3d_batches(model, young_scan, aged_vertices):
    structures = pytorch3d_reference.import_structures()
    scans = [young_scan, SimulatedMolar(901).generate_scan(18, ring_count=20)]
    vertices = [torch.tensor(scan.vertices).float() for scan in scans]
    faces = [torch.tensor(scan.faces) for scan in scans]
    meshes = model.translate(structures.Meshes(vertices, faces), to="old")
    clouds = model.translate(structures.Pointclouds(vertices), to="old")
    assert torch.equal(meshes.faces_list()[1], faces[1])
    for translated in (meshes.verts_list(), clouds.points_list()):
        assert [len(points) for points in translated] == [len(points) for points in vertices]
        assert compute_mean_distance_mm(translated[0].numpy(), aged_vertices) < 0.01


def test_translate_calls_denoisers_at_most_40_times(model_path, young_scan):
    model, calls = raydent.load(model_path), []
    denoiser = model.pipeline.translator.diffusion.network
    for weight in denoiser.parameters():  # An untrained denoiser is never called.
        weight.detach().add_(1e-3)
    denoiser.register_forward_hook(lambda *_: calls.append(1))
    model.translate(young_scan.vertices, to="old")
    assert 0 < len(calls) <= 40


@pytest.mark.parametrize(
    ("tooth", "options", "message"),
    [
        (np.zeros((3, 100)), {}, r"\(N, 3\)"),
        (np.full((100, 3), np.nan), {}, "NaN"),
        ("tooth.ply", {}, "tooth.ply: is missing"),
        ({}, {}, "not dict"),
        (np.zeros((9, 3)), {"to": "ancient"}, "young, old"),
        (np.zeros((9, 3)), {"fdi": 14}, "upper molars"),
    ],
)
def test_translate_rejects_invalid_arguments(model, tooth, options, message):
    with pytest.raises(raydent.RaydentError, match=message):
        model.translate(tooth, **{"to": "old", **options})


def test_translating_imports_neither_ray_nor_mlflow(model_path):
    script = (
        "import sys, raydent; from raydent.teeth.simulator import SimulatedMolar;"
        "vertices = SimulatedMolar(0).generate_scan(20).vertices;"
        "raydent.load(sys.argv[1]).translate(vertices, to='old');"
        "print(sorted({'ray', 'mlflow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model_path]).strip() == b"[]"


def test_model_files_contain_no_pickle_or_patient_id(model_path, dataset):
    assert {path.suffix for path in model_path.iterdir()} == {".json", ".safetensors"}
    content = b"".join(path.read_bytes() for path in model_path.iterdir())
    assert not any(tooth.patient.encode() in content for tooth in dataset.teeth)


def test_load_rejects_damaged_or_newer_model(model_path, tmp_path):
    copy = shutil.copytree(model_path, tmp_path / "model")
    (copy / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(raydent.RaydentError, match="damaged"):
        raydent.load(copy)
    (copy / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(raydent.RaydentError, match="upgrade"):
        raydent.load(copy)


@pytest.mark.parametrize("translator", ["ddib", "plain", "cyclegan"])
@pytest.mark.parametrize("autoencoder", ["vfnet", "paper", "logan"])
def test_network_combination_trains_saves_loads_and_translates(
    make_model, vfnet_settings, young_scan, autoencoder, translator
):
    overrides = {
        "vfnet": {},
        "paper": {"vfnet": {"design": "paper"}},
        "logan": {"autoencoder": "logan"},
    }[autoencoder] | {
        "ddib": {},
        "plain": {"ddib": vfnet_settings.plain_ddib.model_dump()},
        "cyclegan": {"translator": "cyclegan"},
    }[translator]
    model_directory = make_model(apply_overrides(vfnet_settings, overrides))
    first, second = (
        raydent.load(model_directory).translate(as_mesh(young_scan), "old") for _ in range(2)
    )
    assert np.array_equal(first.vertices, second.vertices)
    assert 0 < compute_mean_distance_mm(first.vertices, young_scan.vertices) < 2


@pytest.mark.parametrize("autoencoder", ["grid", "vfnet"])
def test_age_model_wears_monotonically_and_rejects_invalid_ages(
    make_model, tiny_settings, young_scan, autoencoder
):
    overrides = {"autoencoder": autoencoder, "translator": "age"}
    model = raydent.load(make_model(apply_overrides(tiny_settings, overrides)))
    tooth = model.align_scan(young_scan)
    steps = [model.translate_aligned_scans([tooth], 20, age)[0] for age in (20, 35, 50, 65, 80)]
    volumes = [step.change.volume_mm3 for step in steps]
    assert volumes[0] == 0
    assert (np.diff(volumes) < -1).all()
    middle = model.translate(as_mesh(young_scan), to=50, source=20)
    assert (
        compute_mean_distance_mm(
            model.translate(middle, to="80", source="50").vertices, steps[4].vertices
        )
        < 0.03
    )
    for to, source in [(5, 20), (50, 120), ("old", 20), ("nan", 20), (50, None)]:
        with pytest.raises(raydent.RaydentError, match=r"ages|how old"):
            model.translate(young_scan.vertices, to=to, source=source)


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_load_rejects_unavailable_device(model_path, device):
    with pytest.raises(raydent.RaydentError, match=f"device '{device}' is not available"):
        raydent.load(model_path, device)

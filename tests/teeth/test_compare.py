import json

import numpy as np
import pytest
import trimesh

from raydent.api.compare import compare_scans
from raydent.errors import RaydentError, ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.mesh_io import read_scan, serialize_ply
from raydent.geometry.sampling import compute_area_vectors, sample_surface_points
from raydent.geometry.surface import Surface
from raydent.teeth.compare import compare
from raydent.teeth.simulator import Restoration, SimulatedMolar


def simulate_scan(surface, seed, noise_mm=0.005):
    """Return `surface` with noise and a random rigid transform applied, and that transform."""
    rng = np.random.default_rng(seed)
    transform = rigid_transform.sample_random_transform(rng)
    noisy = Surface(rng.normal(surface.vertices, noise_mm), surface.faces)
    return rigid_transform.transform_surface(transform, noisy), transform


def simulate_visit(molar, age, ring_count):
    """Return the tooth at `age`, and its signed volume change since age 0, in mm³."""
    unworn, current = molar.generate_series([0, age], age, ring_count)
    return current, (current.vertices - unworn.vertices)[unworn.faces, 2].mean(
        axis=1
    ) @ compute_area_vectors(unworn)[:, 2]


@pytest.mark.parametrize("seed", range(4))
def test_compare_measures_wear_across_poses_meshes_and_gum_lines(seed):
    (young, early_mm3), (old, late_mm3) = (
        simulate_visit(SimulatedMolar(seed), 20, 44),
        simulate_visit(SimulatedMolar(seed), 60, 53),
    )
    (before, before_transform), (after, after_transform) = (
        simulate_scan(young, 1),
        simulate_scan(old, 2),
    )
    comparison = compare(before, after)
    assert comparison.change.volume_mm3 == pytest.approx(late_mm3 - early_mm3, rel=0.05)
    aligned = rigid_transform.transform_points(
        np.linalg.inv(before_transform) @ comparison.motion @ after_transform, old.vertices
    )
    assert np.linalg.norm(aligned - old.vertices, axis=1).mean() < 0.015
    max_depth_mm = compute_surface_distances_mm(young.vertices[young.vertices[:, 2] > 3], old).max()
    assert comparison.figures()["max_loss_mm"] == pytest.approx(max_depth_mm, rel=0.12)
    assert np.nanmin(comparison.change_mm) == pytest.approx(-max_depth_mm, rel=0.15)
    assert np.nanmean(np.abs(comparison.change_mm[old.vertices[:, 2] < 2])) < 0.01
    reverse_volume_mm3 = compare(after, before).change.volume_mm3
    assert reverse_volume_mm3 == pytest.approx(-comparison.change.volume_mm3, rel=0.05)


def test_compare_measures_planar_cut_on_left_premolar_cloud():
    tooth = rigid_transform.transform_surface(
        np.diag([-0.68, 0.84, 1, 1]), SimulatedMolar(4).generate_scan(12, ring_count=60)
    )
    top = tooth.vertices[:, 2].max()
    flattened = Surface(np.minimum(tooth.vertices, [99, 99, top - 1]), tooth.faces)
    cloud = Surface.from_arrays(sample_surface_points(flattened, 15_000, np.random.default_rng(0)))
    comparison = compare(simulate_scan(tooth, 1)[0], simulate_scan(cloud, 2)[0])
    height_changes_mm = (flattened.vertices - tooth.vertices)[tooth.faces, 2].mean(axis=1)
    assert comparison.change.volume_mm3 == pytest.approx(
        height_changes_mm @ -compute_area_vectors(tooth)[:, 2], rel=0.06
    )
    assert comparison.figures()["max_loss_mm"] == pytest.approx(1, abs=0.06)
    assert not rigid_transform.is_reflection(comparison.motion)


def test_compare_aligns_severely_worn_crown():
    tooth = SimulatedMolar(2).generate_series([12], 120, ring_count=50)[0]
    x, y, z = tooth.vertices.T
    floor = 2.6 - np.exp(-(x**2 + y**2) / 8)
    stump = Surface(np.c_[x, y, np.minimum(z, floor)], tooth.faces)
    comparison = compare(simulate_scan(tooth, 1)[0], simulate_scan(stump, 2)[0])
    height_changes_mm = (stump.vertices[:, 2] - z)[tooth.faces].mean(axis=1)
    assert comparison.change.volume_mm3 == pytest.approx(
        height_changes_mm @ compute_area_vectors(tooth)[:, 2], rel=0.02
    )


def test_compare_measures_filling_as_gain_without_alignment_bias():
    molar = SimulatedMolar(5, Restoration("filling", 31))
    (unrestored, early_mm3), (filled, late_mm3) = (
        simulate_visit(molar, 30, 50),
        simulate_visit(molar, 32, 46),
    )
    comparison = compare(simulate_scan(unrestored, 1)[0], simulate_scan(filled, 2)[0])
    assert comparison.change.volume_mm3 == pytest.approx(late_mm3 - early_mm3, abs=0.4)
    assert comparison.figures()["max_gain_mm"] > 0.3


def test_compare_reports_no_change_for_repeat_scan():
    scans = [
        simulate_scan(SimulatedMolar(6).generate_scan(30, ring_count), ring_count)[0]
        for ring_count in (44, 50)
    ]
    metrics = compare(*scans).figures()
    assert abs(metrics["volume_mm3"]) < 0.3
    assert metrics["max_loss_mm"] < 0.06
    assert metrics["unchanged_share"] > 0.9
    assert compare(scans[0], scans[0]).figures()["volume_mm3"] == 0


def test_compare_rejects_different_teeth_and_non_teeth():
    tooth = SimulatedMolar(0).generate_scan(20, 24)
    others = [SimulatedMolar(seed).generate_scan(20 * seed, 24) for seed in range(1, 5)]
    for other in [*others, rigid_transform.transform_surface(rigid_transform.X_REFLECTION, tooth)]:
        with pytest.raises(ScanError, match="not the same tooth"):
            compare(tooth, simulate_scan(other, 0)[0])
    box = trimesh.creation.box([25, 3, 3])
    with pytest.raises(ScanError, match="not one tooth"):
        compare(tooth, Surface(box.vertices, box.faces))


def test_compare_command_writes_metrics_report_and_aligned_scan(cli, tmp_path):
    before, after, output_directory = tmp_path / "<b>.ply", tmp_path / "after.stl", tmp_path / "out"
    young, old = (
        simulate_scan(SimulatedMolar(1).generate_scan(age, 30), age)[0] for age in (20, 60)
    )
    before.write_bytes(serialize_ply(young))
    trimesh.Trimesh(old.vertices, old.faces).export(after)
    assert cli("compare", before, after, "--out", output_directory).returncode == 0
    metrics = json.loads((output_directory / "change.json").read_text())
    assert metrics["volume_mm3"] < 0 < metrics["mean_loss_mm"] < metrics["max_loss_mm"]
    assert metrics["alignment_rms_mm"] < 0.02
    aligned = read_scan(output_directory / "after_aligned.stl").surface
    assert np.median(compute_surface_distances_mm(aligned.vertices, young)) < 0.1
    page = (output_directory / "report.html").read_text()
    assert f"{metrics['volume_mm3']:.2f}" in page and "<b>.ply" not in page

    with pytest.raises(RaydentError, match="is an input of this command"):
        compare_scans(before, output_directory / "after_aligned.stl", output_directory)
    after.write_bytes(b"")
    with pytest.raises(RaydentError, match=r"after\.stl: is empty"):
        compare_scans(before, after, output_directory)
    assert (output_directory / "change.json").exists()

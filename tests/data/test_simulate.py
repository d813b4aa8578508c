import csv

import numpy as np
import pytest
import trimesh

from raydent.data.simulate import simulate_cohort
from raydent.errors import RaydentError
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import read_scan
from raydent.teeth.pose import find_pose
from raydent.teeth.simulator import Restoration, SimulatedMolar


def read_manifest_rows(directory):
    with (directory / "manifest.csv").open() as file:
        return list(csv.DictReader(file))


def test_seed_gives_same_teeth_for_any_tooth_count(simulated, tmp_path):
    simulate_cohort(tmp_path / "same", 2, seed=7, truth_ages=[45])
    simulate_cohort(tmp_path / "other", 2, seed=8)
    for path in (tmp_path / "same").glob("[st]????/*.ply"):
        assert path.read_bytes() == (simulated / path.parent.name / path.name).read_bytes()
    same_seed_paths, other_seed_paths = (
        sorted(tmp_path.glob(f"{name}/scans/*.ply")) for name in ("same", "other")
    )
    assert same_seed_paths[0].read_bytes() != other_seed_paths[0].read_bytes()
    ages = [int(row["age"]) for row in read_manifest_rows(simulated)]
    assert max(ages[::2]) < 26 and min(ages[1::2]) > 62


def test_ground_truth_shares_pose_and_vertex_order_with_scan(tmp_path):
    simulate_cohort(tmp_path, 12, all_ages=True, truth_ages=[45, 80])
    rows = read_manifest_rows(tmp_path)
    assert any(26 < int(row["age"]) < 62 for row in rows)
    for row in rows:
        scan, middle, late = (
            read_scan(tmp_path / name / row["file"]).surface.vertices
            for name in ("scans", "truth-45", "truth-80")
        )
        assert np.linalg.norm(scan - late, axis=1).min() < 1e-4
        assert 0.2 < np.linalg.norm(middle - late, axis=1).max() < 3


@pytest.mark.parametrize(
    ("change", "column", "domains", "volume_sign"),
    [
        ("attachment", "group", ["clean", "attachment"], 1),
        ("chip", "group", ["intact", "chip"], -1),
        ("erosion", "age", ["20", "70"], -1),
        ("facet", "age", ["20", "70"], -1),
        ("wall", "age", ["20", "70"], -1),
    ],
)
def test_change_alters_every_second_tooth(tmp_path, change, column, domains, volume_sign):
    simulate_cohort(tmp_path, 4, change=change)
    rows = read_manifest_rows(tmp_path)
    assert [row[column] for row in rows] == domains * 2
    assert len({row["patient"] for row in rows}) == 4
    for index, row in enumerate(rows):
        scan, truth = (
            read_scan(tmp_path / name / row["file"]).surface for name in ("scans", "truth")
        )
        unaltered, altered = (truth, scan) if index % 2 else (scan, truth)
        offsets_mm = altered.vertices - unaltered.vertices
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        assert distances_mm.max() > 0.2
        assert (distances_mm < 1e-4).mean() > 0.2
        normals = trimesh.Trimesh(unaltered.vertices, unaltered.faces, process=False).vertex_normals
        assert np.sign((offsets_mm * normals).sum()) == volume_sign


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"change": "crack"}, "--change=crack is not one of attachment, chip"),
        ({"change": "chip", "all_ages": True}, "cannot be combined with --all-ages"),
        ({"change": "wall", "truth_ages": [45]}, "cannot be combined with --truth-ages"),
        (
            {"change": "wall", "filling_fraction": 0.1, "crown_fraction": 0.1},
            "--fillings, --crowns",
        ),
    ],
)
def test_change_rejects_incompatible_options(tmp_path, options, message):
    with pytest.raises(RaydentError, match=message):
        simulate_cohort(tmp_path / "out", 2, **options)
    assert not (tmp_path / "out").exists()


def test_only_older_teeth_are_restored(tmp_path):
    simulate_cohort(tmp_path / "out", 24, filling_fraction=0.5, crown_fraction=0.5)
    kinds = [row["restoration"] for row in read_manifest_rows(tmp_path / "out")]
    assert (set(kinds[::2]), set(kinds[1::2])) == ({""}, {"filling", "crown"})
    with pytest.raises(RaydentError, match="sum to more than 1"):
        simulate_cohort(tmp_path / "more", 2, filling_fraction=0.7, crown_fraction=0.7)
    with pytest.raises(RaydentError, match="is the output of other inputs or options"):
        simulate_cohort(tmp_path / "out", 2)


def test_crowns_have_molar_size_and_documented_wear_rate():
    sizes, rates = [], []
    for seed in range(30):
        unworn, middle, old = (
            surface.vertices
            for surface in SimulatedMolar(seed).generate_series([12, 32, 72], 20, ring_count=24)
        )
        sizes.append(np.ptp(unworn, axis=0)[:2])
        rates.append((unworn - middle)[unworn[:, 2].argmax(), 2] / 20)
        assert (old[:, 2] <= middle[:, 2] + 1e-9).all()
        assert np.allclose(old[unworn[:, 2] < 1.5], unworn[unworn[:, 2] < 1.5], atol=0.01)
    assert np.mean(sizes, axis=0) == pytest.approx([10.5, 11.4], abs=0.5)
    assert np.median(rates) == pytest.approx(0.016, rel=0.2)


def test_gum_recedes_with_age():
    young, old = (
        SimulatedMolar(0).generate_scan(age, ring_count=16).vertices[:, 2].min() for age in (20, 80)
    )
    assert old < young - 0.3


def test_registration_is_robust_to_filled_fossa(dataset):
    for seed in range(4):
        unrestored, filled = (
            SimulatedMolar(seed, restoration).generate_scan(70)
            for restoration in (None, Restoration("filling", 40, seed))
        )
        first, second = (
            find_pose(scan, dataset.template).transform for scan in (unrestored, filled)
        )
        offsets_mm = rigid_transform.transform_points(
            first, unrestored.vertices
        ) - rigid_transform.transform_points(second, unrestored.vertices)
        assert np.linalg.norm(offsets_mm, axis=1).mean() < 0.12


def test_filling_raises_fossa_and_crown_does_not_wear():
    unrestored = SimulatedMolar(0).generate_series([30, 70], 70)
    early, filled = SimulatedMolar(0, Restoration("filling", 40)).generate_series([30, 70], 70)
    assert np.array_equal(early.vertices, unrestored[0].vertices)
    height_change_mm = (filled.vertices - unrestored[1].vertices)[:, 2]
    assert height_change_mm.max() > 0.4
    assert not height_change_mm[np.hypot(*filled.vertices[:, :2].T) > 4.5].any()
    at_placement, later = SimulatedMolar(0, Restoration("crown", 40, seed=1)).generate_series(
        [40, 70], 70
    )
    assert np.array_equal(at_placement.vertices, later.vertices)
    assert later.vertices[:, 2].max() > unrestored[1].vertices[:, 2].max()

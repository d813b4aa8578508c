"""Intervals, samples and the source check, in files and in Python."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from raydent.errors import RaydentError, ScanError
from raydent.geometry.mesh_io import read_scan
from raydent.model.file_translation import translate_files
from raydent.model.translation_jobs import TranslateOptions
from raydent.registry.pyfunc import PyfuncModel
from raydent.teeth.simulator import SimulatedMolar
from tests import pytorch3d_reference
from tests.data.test_jaws import simulate_arch, write_jaw
from tests.model.test_file_translation import (
    TO_OLD,
    TO_YOUNG,
    TOOTH,
    list_files,
    read_changes,
    write_scan,
)

pytestmark = pytest.mark.usefixtures("mismatched_rows")
OTHER_TOOTH = SimulatedMolar(6).generate_scan(20, ring_count=24)
TWO_SAMPLES = replace(TO_OLD, sample_count=2)


def read_vertices(path):
    return read_scan(path).surface.vertices


def read_rejections(directory):
    with (directory / "rejected.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("options", "factors"), [(TO_OLD, (1.5, 0.5)), (TO_YOUNG, (0.5, 1.5))])
def test_interval_matches_in_changes_csv_and_python(model, tmp_path, options, factors):
    scan = write_scan(tmp_path / "a.ply")
    translate_files(model, [scan], tmp_path / "out", options)
    (row,) = read_changes(tmp_path / "out")
    bounds_mm3 = [float(row["volume_low_mm3"]), float(row["volume_high_mm3"])]
    expected_mm3 = float(row["volume_change_mm3"]) * np.array(factors)
    assert bounds_mm3 == pytest.approx(expected_mm3, rel=0.15)
    assert 0.9 < float(row["scanned_fraction"]) <= 1

    mesh = trimesh.load_mesh(scan, process=False)
    change = model.predict_change(mesh, options.to, source=options.source)
    values = {name: getattr(change, name.replace("from", "source")) for name in list(row)[1:]}
    assert {"file": "a.ply"} | {k: "" if v is None else str(v) for k, v in values.items()} == row
    assert change.mesh.vertices == pytest.approx(read_vertices(tmp_path / "out/a.ply"), abs=1e-4)
    assert change.change_mm.shape == (len(mesh.vertices),)


def test_interval_contains_median_if_both_bounds_are_on_one_side(model, monkeypatch):
    monkeypatch.setattr(
        model.pipeline.translator, "bound_outcomes", lambda latents, *_: (latents, latents)
    )
    change = model.predict_change(TOOTH.vertices, "old")
    assert change.volume_low_mm3 == change.volume_change_mm3 < change.volume_high_mm3


def test_predict_change_returns_one_prediction_per_tooth_of_a_batch(model):
    points = [torch.tensor(tooth.vertices).float() for tooth in (TOOTH, OTHER_TOOTH)]
    clouds = pytorch3d_reference.import_structures().Pointclouds(points)
    for change, tooth in zip(model.predict_change(clouds, "old"), points, strict=True):
        expected = model.predict_change(tooth, "old")
        assert torch.allclose(change.mesh.points_packed(), expected.mesh, atol=1e-3)


def test_samples_depend_only_on_tooth_seed_and_number(model, tmp_path):
    first, second = write_scan(tmp_path / "a.ply"), write_scan(tmp_path / "b.ply", OTHER_TOOTH)
    rows, _ = translate_files(model, [second, first], tmp_path / "out", TWO_SAMPLES)
    assert len(rows) == 2 and list_files(tmp_path / "out") == {
        "changes.csv",
        *(f"{name}{infix}.ply" for name in "ab" for infix in ("", ".sample-1", ".sample-2")),
    }
    mesh = trimesh.load_mesh(first, process=False)
    for number, sample in enumerate(model.sample_translations(mesh, "old", 3)[:2], 1):
        path = tmp_path / f"out/a.sample-{number}.ply"
        assert sample.vertices == pytest.approx(read_vertices(path), abs=1e-4)

    def compute_rate(scan, sample_vertices):
        offsets = [v - read_vertices(scan) for v in (sample_vertices, read_median(scan))]
        return np.linalg.norm(offsets[0]) / np.linalg.norm(offsets[1])

    def read_median(scan):
        return read_vertices(tmp_path / "out" / scan.name)

    rates = [compute_rate(first, model.sample_translations(mesh, "old", 1, seed=1)[0].vertices)] + [
        compute_rate(scan, read_vertices(tmp_path / f"out/{scan.stem}.sample-{number}.ply"))
        for scan in (first, second)
        for number in (1, 2)
    ]
    assert np.diff(np.sort(rates)).min() > 0.002


def test_pyfunc_draws_the_same_samples(model):
    params = {"to": "old", "samples": 2, "seed": 3}
    expected = model.sample_translations(TOOTH.vertices, "old", 2, seed=3)
    assert np.array_equal(PyfuncModel(model).predict(TOOTH.vertices, params), expected)


def test_samples_are_owned_and_stale_ones_are_removed(model, tmp_path):
    scans, directory = [write_scan(tmp_path / "a.ply")], tmp_path / "out"
    for options in (TO_OLD, TWO_SAMPLES, replace(TO_OLD, sample_count=3), TO_OLD):
        assert translate_files(model, scans, directory, options)[1] == []
    assert len(list_files(directory)) == 5
    other_seed = replace(TWO_SAMPLES, seed=1)
    (rejection,) = translate_files(model, scans, directory, other_seed)[1]
    assert "a.sample-1.ply is the output of other inputs or options" in rejection.reason
    translate_files(model, scans, directory, replace(other_seed, overwrite=True))
    assert "a.sample-3.ply" not in list_files(directory)
    (directory / "a.sample-2.ply").write_text("mine")
    translate_files(model, scans, directory, replace(TO_YOUNG, overwrite=True))
    assert list_files(directory) == {"a.ply", "a.sample-2.ply", "changes.csv", "rejected.csv"}
    assert read_rejections(directory) == []


def test_sample_does_not_replace_the_output_of_a_scan_with_its_name(model, tmp_path):
    scans = [write_scan(tmp_path / name) for name in ("a.sample-1.ply", "a.ply")]
    rows, (rejection,) = translate_files(model, scans, tmp_path / "out", TWO_SAMPLES)
    assert (rows[0]["file"], rejection.path) == ("a.sample-1.ply", scans[1])


def test_earlier_output_directory_gains_the_new_columns(model, tmp_path):
    scan, directory = write_scan(tmp_path / "b.ply"), tmp_path / "out"
    directory.mkdir()
    (directory / "changes.csv").write_text("file,side,volume_change_mm3\na.ply,left,-9\n")
    translate_files(model, [scan], directory, TO_OLD)
    old_row, new_row = read_changes(directory)
    assert (old_row["volume_change_mm3"], old_row["volume_low_mm3"]) == ("-9", "")
    assert float(new_row["volume_low_mm3"]) < float(new_row["volume_change_mm3"])


def test_older_model_has_a_blank_interval_and_no_samples(model, single_outcome, tmp_path):
    scans = [write_scan(tmp_path / "a.ply")]
    translate_files(model, scans, tmp_path / "out", TO_OLD)
    (row,) = read_changes(tmp_path / "out")
    assert (row["volume_low_mm3"], row["volume_high_mm3"]) == ("", "")
    assert model.predict_change(TOOTH.vertices, "old").volume_low_mm3 is None
    with pytest.raises(RaydentError, match=r"^--samples=2 needs .* retrain"):
        translate_files(model, scans, tmp_path / "other", TWO_SAMPLES)
    with pytest.raises(RaydentError, match="retrain"):
        model.sample_translations(TOOTH.vertices, "old", 2)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(("count", "seed"), [(0, 0), (101, 0), (1.5, 0), (1, -1), (1, None)])
def test_invalid_sample_count_or_seed_is_rejected(model, count, seed):
    with pytest.raises(RaydentError, match=f"count={count} |seed={seed} "):
        model.sample_translations(TOOTH.vertices, "old", count, seed=seed)


def test_mismatched_tooth_needs_an_explicit_source(model, mismatched_rows, tmp_path):
    mismatched_rows.add(0)
    with pytest.raises(ScanError, match="--from young"):
        model.translate(TOOTH.vertices, "old")
    assert model.predict_change(TOOTH.vertices, "old", source="young").volume_change_mm3 < 0
    scans = [write_scan(tmp_path / "a.ply"), write_scan(tmp_path / "b.ply"), tmp_path / "c.ply"]
    directory = tmp_path / "out"
    translate_files(model, scans, directory, TranslateOptions("old"))
    assert [row["file"] for row in read_changes(directory)] == ["b.ply"]
    reasons = {row["file"]: row["rejection_reason"] for row in read_rejections(directory)}
    assert "--from young" in reasons["a.ply"] and "missing" in reasons["c.ply"]
    shutil.rmtree(directory / ".raydent-output")
    assert translate_files(model, scans[:1], directory, TO_OLD)[1] == []
    assert [row["file"] for row in read_rejections(directory)] == ["c.ply"]


def test_only_the_mismatched_tooth_of_a_jaw_is_unchanged(model, mismatched_rows, tmp_path):
    mismatched_rows.add(1)
    surface, labels = simulate_arch()
    jaw, directory = write_jaw(tmp_path / "jaw.obj", surface, labels), tmp_path / "out"
    translate_files(model, [jaw], directory, TranslateOptions("old", sample_count=1))
    assert [row["tooth"] for row in read_changes(directory)] == ["16"]
    assert [(row["file"], row["tooth"]) for row in read_rejections(directory)] == [
        ("jaw.obj", "26")
    ]
    for name in ("jaw.obj", "jaw.sample-1.obj"):
        result = read_scan(directory / name)
        assert set(labels[(result.surface.vertices != surface.vertices).any(axis=1)]) == {16}
        assert np.array_equal(result.labels.values, labels)


def test_foreign_rejected_csv_is_not_replaced(model, tmp_path):
    (tmp_path / "rejected.csv").write_text("mine")
    with pytest.raises(RaydentError, match=r"rejected\.csv exists, and raydent has no record"):
        translate_files(model, [tmp_path / "missing.ply"], tmp_path, TO_OLD)

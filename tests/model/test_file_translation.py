"""Translation of scan files into an output directory."""

import csv
import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh

from raydent.errors import RaydentError
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import parse_scan, read_scan, serialize_ply
from raydent.model.file_translation import translate_files
from raydent.model.output_directory import TranslationOutput
from raydent.model.translation_jobs import TranslateOptions
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.simulator import SimulatedMolar

TOOTH = rigid_transform.transform_surface(
    rigid_transform.sample_random_transform(np.random.default_rng(0)),
    SimulatedMolar(5).generate_scan(20, ring_count=24),
)
TO_OLD = TranslateOptions("old", "young")
TO_YOUNG = TranslateOptions("young", "old")


def write_scan(path, surface=TOOTH):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(serialize_ply(surface))
    return path


def read_changes(directory):
    with (directory / "changes.csv").open() as file:
        return list(csv.DictReader(file))


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if not path.parts[0].startswith(".")}


def test_translate_files_preserves_format_and_side(model, tmp_path):
    write_scan(
        tmp_path / "in/left.ply",
        rigid_transform.transform_surface(rigid_transform.X_REFLECTION, TOOTH),
    )
    for suffix in ("stl", "obj", "off", "ply"):
        trimesh.Trimesh(TOOTH.vertices, TOOTH.faces).export(tmp_path / f"in/a.{suffix}")
    np.savetxt(tmp_path / "in/a.xyz", TOOTH.vertices)
    assert translate_files(model, [tmp_path / "in"], tmp_path / "out", TO_OLD)[1] == []
    rows = read_changes(tmp_path / "out")
    assert [row["side"] for row in rows] == ["right"] * 5 + ["left"]
    for row in rows:
        before, after = (
            read_scan(tmp_path / directory / row["file"]).surface for directory in ("in", "out")
        )
        assert np.array_equal(before.faces, after.faces)
        max_displacement_mm = np.linalg.norm(after.vertices - before.vertices, axis=1).max()
        assert float(row["largest_height_change_mm"]) == pytest.approx(
            -max_displacement_mm, rel=0.3
        )
        volume_mm3 = float(row["volume_change_mm3"])
        assert volume_mm3 == pytest.approx(float(rows[0]["volume_change_mm3"]), rel=0.15)
        assert volume_mm3 < 50 * float(row["mean_height_change_mm"]) < 0
        assert (row["from"], row["to"], row["trained_on"]) == ("young", "old", "simulated teeth")


def test_translate_files_does_not_overwrite_user_files(model, tmp_path):
    scan_in_output, conflicting_scan = (
        write_scan(tmp_path / "out/a.ply"),
        write_scan(tmp_path / "in/a.ply"),
    )
    first, second = write_scan(tmp_path / "in/b.ply"), write_scan(tmp_path / "also/B.ply")
    scan_with_existing_output = write_scan(tmp_path / "in/c.ply")
    (tmp_path / "out/c.ply").write_text("mine")
    scans = [scan_in_output, conflicting_scan, first, first, second, scan_with_existing_output]
    rows, rejections = translate_files(model, scans, tmp_path / "out", TO_OLD)
    assert [row["file"] for row in rows] == ["b.ply"]
    assert [rejection.path for rejection in rejections] == [
        scan_in_output,
        conflicting_scan,
        second,
        scan_with_existing_output,
    ]
    assert scan_in_output.read_bytes() == serialize_ply(TOOTH)
    assert (tmp_path / "out/c.ply").read_text() == "mine"
    (tmp_path / "changes.csv").write_text("date,change\n")
    with pytest.raises(RaydentError, match=r"changes\.csv exists, and raydent has no record"):
        translate_files(model, [first], tmp_path, TO_OLD)


def test_second_run_replaces_only_rows_of_its_scans(model, tmp_path):
    scans = [write_scan(tmp_path / "=a.ply"), write_scan(tmp_path / "b.ply")]
    translate_files(model, scans, tmp_path / "out", TO_OLD)
    options = replace(TO_YOUNG, tooth=FdiNumber(16), overwrite=True)
    assert translate_files(model, scans[:1], tmp_path / "out", options)[1] == []
    rows = [(row["file"], row["to"], row["tooth"]) for row in read_changes(tmp_path / "out")]
    assert rows == [("b.ply", "old", ""), ("'=a.ply", "young", "16")]


def test_translate_command_writes_valid_scans_and_reports_invalid_ones(cli, model_path, tmp_path):
    (tmp_path / "cut.ply").write_bytes(serialize_ply(TOOTH)[:999])
    scans = [tmp_path / "cut.ply", tmp_path / "gone.ply", write_scan(tmp_path / "good.ply")]
    process = cli("translate", model_path, *scans, "--to", "old", "--out", tmp_path / "out")
    assert process.returncode == 1
    assert "cut.ply: is truncated" in process.stderr and "gone.ply: is missing" in process.stderr
    assert "Traceback" not in process.stderr
    assert list_files(tmp_path / "out") == {"good.ply", "changes.csv", "rejected.csv"}


def test_next_run_lists_the_rows_of_a_killed_run(model, tmp_path, monkeypatch):
    scans, output_directory = (
        [write_scan(tmp_path / f"{name}.ply") for name in "abc"],
        tmp_path / "out",
    )
    translate_files(model, scans[:1], output_directory, TO_OLD)
    with monkeypatch.context() as killed:
        killed.setattr(TranslationOutput, "update_change_table", lambda _: None)
        translate_files(model, scans[:2], output_directory, replace(TO_YOUNG, overwrite=True))
    translate_files(model, scans[2:], output_directory, TO_OLD)
    rows = [(row["file"], row["to"]) for row in read_changes(output_directory)]
    assert rows == [("a.ply", "young"), ("b.ply", "young"), ("c.ply", "old")]
    assert list_files(output_directory) == {"a.ply", "b.ply", "c.ply", "changes.csv"}


@pytest.mark.parametrize("difference", ["scan", "direction", "tooth"])
def test_output_of_another_job_needs_overwrite(model, tmp_path, difference):
    scan, output_directory = write_scan(tmp_path / "a/16.ply"), tmp_path / "out"
    translate_files(model, [scan], output_directory, TO_OLD)
    first_output, first_rows = (
        (output_directory / "16.ply").read_bytes(),
        read_changes(output_directory),
    )
    assert translate_files(model, [scan], output_directory, TO_OLD)[1] == []
    if difference == "scan":
        scan = write_scan(tmp_path / "b/16.ply", SimulatedMolar(6).generate_scan(20, ring_count=24))
    options = replace(
        TO_YOUNG if difference == "direction" else TO_OLD,
        tooth=FdiNumber(16) if difference == "tooth" else None,
    )
    rows, (rejection,) = translate_files(model, [scan], output_directory, options)
    assert not rows and "--overwrite" in rejection.reason
    assert ((output_directory / "16.ply").read_bytes(), read_changes(output_directory)) == (
        first_output,
        first_rows,
    )
    options = replace(options, overwrite=True)
    assert translate_files(model, [scan], output_directory, options)[1] == []
    assert len(read_changes(output_directory)) == 1 and read_changes(output_directory) != first_rows
    assert list_files(output_directory) == {"16.ply", "changes.csv", "rejected.csv"}


@pytest.mark.parametrize("has_ledger", [True, False])
def test_scan_saved_under_an_output_name_is_never_lost(model, tmp_path, has_ledger):
    scan, output_directory = write_scan(tmp_path / "a.ply"), tmp_path / "out"
    translate_files(model, [scan], output_directory, TO_OLD)
    if not has_ledger:
        shutil.rmtree(output_directory / ".raydent-output")
    (output_directory / "a.ply").write_text("mine")
    (rejection,) = translate_files(model, [scan], output_directory, TO_OLD)[1]
    assert "changed since raydent wrote it" in rejection.reason
    assert (output_directory / "a.ply").read_text() == "mine"
    options = replace(TO_OLD, overwrite=True)
    assert translate_files(model, [scan], output_directory, options)[1] == []
    assert (output_directory / "a.ply.backup-1").read_text() == "mine"


def test_scans_at_any_depth_are_translated_except_in_the_output(model, tmp_path):
    for name in ("top.ply", "x/y/z/deep.ply", "p1/16.ply", "p2/16.ply", ".trash/old.ply"):
        write_scan(tmp_path / name)
    (tmp_path / "x/loop").symlink_to(tmp_path)
    for _ in range(2):
        assert translate_files(model, [tmp_path], tmp_path / "out", TO_OLD)[1] == []
    expected = {"top.ply", "deep.ply", "p1/16.ply", "p2/16.ply"}
    assert {row["file"] for row in read_changes(tmp_path / "out")} == expected
    assert list_files(tmp_path / "out") == expected | {"changes.csv"}


def test_file_names_that_are_not_utf8_are_translated(model, tmp_path):
    name = os.fsdecode(b"m\xfcller.ply")
    write_scan(tmp_path / "in" / name)
    output_directory = tmp_path / os.fsdecode(b"\xe4lter")
    for _ in range(2):
        assert translate_files(model, [tmp_path / "in"], output_directory, TO_OLD)[1] == []
    assert list_files(output_directory) == {name, "changes.csv"}
    assert [row["file"] for row in read_changes(output_directory)] == [r"m\xfcller.ply"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "shift_jis"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_notes_in_changes_csv_survive_a_later_run(model, tmp_path, encoding, delimiter):
    scans, output_directory = (
        [write_scan(tmp_path / f"{name}.ply") for name in "ab"],
        tmp_path / "out",
    )
    translate_files(model, scans[:1], output_directory, TO_OLD)
    note = "摩耗, 強い" if encoding == "shift_jis" else "Müller; geprüft, 5 µm"
    (row,) = read_changes(output_directory)
    with (output_directory / "changes.csv").open("w", encoding=encoding, newline="") as file:
        table = [["Study 7"], [*row, "note"], [*row.values(), note], [], ["checked"]]
        csv.writer(file, delimiter=delimiter).writerows(table)
    saved = (output_directory / "changes.csv").read_bytes()
    translate_files(model, scans, output_directory, TO_OLD)
    with (output_directory / "changes.csv").open(encoding=encoding, newline="") as file:
        assert next(file) == "Study 7\r\n"
        rows = {row["file"]: row for row in csv.DictReader(file, delimiter=delimiter)}
    assert (rows["a.ply"]["note"], rows["b.ply"]["note"]) == (note, "")
    assert "checked" in rows
    assert ("," in rows["b.ply"]["volume_change_mm3"]) == (delimiter == ";")
    assert (output_directory / "changes.csv.backup-1").read_bytes() == saved


def test_run_is_repeatable_after_the_disk_fills(model, tmp_path, monkeypatch):
    scans, output_directory = (
        [write_scan(tmp_path / f"{name}.ply") for name in "ab"],
        tmp_path / "out",
    )
    translate_files(model, scans[:1], output_directory, TO_OLD)

    def append_half(store, name, content):
        with Path(store.path, name).open("ab") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full_disk, pytest.raises(OSError, match="No space") as failure:
        full_disk.setattr("raydent.storage.blob_store.LocalBlobStore.append_to_blob", append_half)
        translate_files(model, scans[1:], output_directory, TO_OLD)
    assert failure.value.filename == str(output_directory)
    assert translate_files(model, scans[1:], output_directory, TO_OLD)[1] == []
    assert [row["file"] for row in read_changes(output_directory)] == ["a.ply", "b.ply"]


@pytest.mark.parametrize(
    ("error", "expected_reason"), [(MemoryError, "more memory"), (KeyError, "KeyError")]
)
def test_unexpected_exception_rejects_only_its_scan(
    model, tmp_path, monkeypatch, error, expected_reason
):
    def parse_failing_scan(data, name, labels):
        if name == "a.ply":
            raise error
        return parse_scan(data, name, labels)

    monkeypatch.setattr("raydent.model.batch_translation.parse_scan", parse_failing_scan)
    scans = [write_scan(tmp_path / "a.ply"), write_scan(tmp_path / "b.ply")]
    rows, (rejection,) = translate_files(model, scans, tmp_path / "out", TO_OLD)
    assert [row["file"] for row in rows] == ["b.ply"]
    assert expected_reason in rejection.reason


def test_hidden_files_in_directory_are_skipped(model, tmp_path):
    write_scan(tmp_path / "in/a.ply").with_name("._a.ply").write_bytes(b"\0\5\26\7")
    rows, rejections = translate_files(model, [tmp_path / "in"], tmp_path / "out", TO_OLD)
    assert (len(rows), rejections) == (1, [])

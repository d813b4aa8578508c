"""`translate` from and to S3, and the repetition of a command. These tests start no Ray."""

import csv
import os
import stat
from dataclasses import replace

import pytest

from raydent.data.input_files import open_input_file
from raydent.errors import RaydentError, StorageError
from raydent.model import batch_translation, file_translation
from raydent.model.file_translation import translate_files
from raydent.model.output_directory import TranslationOutput
from raydent.model.translation_jobs import TranslateOptions
from raydent.storage import lease, open_blob_store, open_output
from raydent.storage.object_writer import ObjectWrite
from raydent.storage.s3 import S3BlobStore
from raydent.storage.s3_input import S3File, open_s3_input
from raydent.storage.transaction import TransactionStep
from tests.data.test_jaws import simulate_arch, write_jaw
from tests.model.test_file_translation import TO_OLD, TO_YOUNG, list_files, write_scan
from tests.storage.outputs import read_blobs, upload_directory


@pytest.fixture
def translated_names(monkeypatch):
    """The names of the scans that are parsed for translation, in order."""
    names, parse_scan = [], batch_translation.parse_scan

    def record_name(data, name, labels):
        names.append(name)
        return parse_scan(data, name, labels)

    monkeypatch.setattr(batch_translation, "parse_scan", record_name)
    return names


@pytest.fixture
def scans(tmp_path):
    return [write_scan(tmp_path / f"in/{name}.ply") for name in "abc"]


def read_table(location, name):
    return list(csv.DictReader(open_blob_store(location).read_blob(name).decode().splitlines()))


def test_s3_to_s3_equals_the_local_result(model, s3, tmp_path):
    names = ["p1/16.ply", "p2/16.ply", "=zähne 1+1 %41#?[a].ply"]
    for name in names:
        write_scan(tmp_path / "in" / name)
    write_scan(tmp_path / "in/.trash/hidden.ply")
    write_jaw(tmp_path / "in/jaw.obj", *simulate_arch())
    (tmp_path / "in/cut.ply").write_bytes(b"ply\n")
    (tmp_path / "in/ages.csv").write_text(
        "file,age\n" + "".join(f"{name},20\n" for name in [*names, "jaw.obj", "cut.ply"])
    )
    upload_directory(tmp_path / "in", s3)
    open_blob_store(s3).write_blob(".trash/hidden.ply", b"")
    options = TranslateOptions("old", sample_count=1, manifest=tmp_path / "in/ages.csv")
    expected_rows, _ = translate_files(model, [tmp_path / "in"], tmp_path / "out", options)
    options = replace(options, manifest=open_input_file(f"{s3}/ages.csv"))
    for _ in range(2):  # The second run must not take the outputs for scans.
        rows, (rejection,) = translate_files(model, [s3], f"{s3}/out", options)
        assert (rows, str(rejection.path)) == (expected_rows, f"{s3}/cut.ply")
        assert read_blobs(f"{s3}/out") == read_blobs(tmp_path / "out")
    assert {"jaw.sample-1.json", "p2/16.sample-1.ply"} < read_blobs(f"{s3}/out").keys()
    assert open_blob_store(f"{s3}/out").find_names(".raydent-output/**") == [
        ".raydent-output/ledger.jsonl"
    ]
    assert not list_files(tmp_path / "cache")


def test_single_objects_are_translated_into_a_private_directory(model, s3, tmp_path):
    write_jaw(tmp_path / "jaw.obj", *simulate_arch())
    upload_directory(tmp_path, s3)
    locations = [f"{s3}/jaw.obj", f"{s3}/gone.ply"]
    rows, (rejection,) = translate_files(model, locations, tmp_path / "out", TO_OLD)
    assert [row["tooth"] for row in rows] == [16, 26] and "is missing" in rejection.reason
    assert stat.S_IMODE((tmp_path / "out/jaw.obj").stat().st_mode) == 0o600
    with pytest.raises(RaydentError, match=f"^{s3}/gone: holds no scans"):
        translate_files(model, [f"{s3}/gone/"], tmp_path / "out", TO_OLD)


def test_repeated_command_translates_only_unfinished_scans(
    model, location, scans, translated_names
):
    options = replace(TO_OLD, sample_count=1)
    expected = translate_files(model, scans, location, options), read_blobs(location)
    for name in ("changes.csv", "b.sample-1.ply"):
        open_blob_store(location).remove_blob(name)
    translated_names.clear()
    rows, _ = translate_files(model, scans, location, options)
    assert translated_names == ["b.ply"] and read_blobs(location).keys() == expected[1].keys()
    assert [row["file"] for row in read_table(location, "changes.csv")] == [s.name for s in scans]
    assert rows[::2] == expected[0][0][::2]


def test_skipped_jaw_keeps_its_rejected_tooth(model, tmp_path, translated_names):
    surface, labels = simulate_arch()
    labels = labels.copy()
    labels[(labels == 26).nonzero()[0][50:]] = 0
    jaw = write_jaw(tmp_path / "jaw.obj", surface, labels)
    first_result = translate_files(model, [jaw], tmp_path / "out", TO_OLD)
    (tmp_path / "out/rejected.csv").unlink()
    assert translate_files(model, [jaw], tmp_path / "out", TO_OLD) == first_result
    assert [row["tooth"] for row in read_table(tmp_path / "out", "rejected.csv")] == ["26"]
    assert translated_names == ["jaw.obj"]


def test_result_without_the_source_check_is_not_reused(model, scans, tmp_path, translated_names):
    for options in (TranslateOptions("old"), TO_OLD):
        assert translate_files(model, scans[:1], tmp_path / "out", options)[1] == []
    assert translated_names == ["a.ply"] * 2


def test_run_killed_between_two_objects_is_resumed(model, s3, scans, translated_names, monkeypatch):
    compare_and_swap = S3BlobStore.compare_and_swap

    def fail_on_second_scan(store, name, *arguments):
        if name == "b.ply":
            raise ConnectionResetError
        return compare_and_swap(store, name, *arguments)

    for options in (TO_OLD, replace(TO_YOUNG, overwrite=True)):
        with monkeypatch.context() as killed, pytest.raises(ConnectionResetError):
            killed.setattr(S3BlobStore, "compare_and_swap", fail_on_second_scan)
            killed.setattr(TranslationOutput, "update_change_table", lambda _: None)
            translate_files(model, scans, s3, options)
        translated_names.clear()
        assert translate_files(model, scans, s3, options)[1] == []
        assert "a.ply" not in translated_names and "b.ply" in translated_names
        assert [row["to"] for row in read_table(s3, "changes.csv")] == [options.to] * 3
    assert read_blobs(s3).keys() == {"a.ply", "b.ply", "c.ply", "changes.csv"}


def test_foreign_edited_and_input_objects_are_kept(model, s3, scans):
    store = open_blob_store(s3)
    store.write_blob("a.ply", b"foreign")
    translate_files(model, scans, s3, replace(TO_OLD, sample_count=1))
    store.write_blob("b.ply", b"edited")
    reasons = [rejection.reason for rejection in translate_files(model, scans, s3, TO_YOUNG)[1]]
    for reason, text in zip(reasons, ["no record", "has changed", "other inputs"], strict=True):
        assert text in reason
    overwrite = replace(TO_YOUNG, overwrite=True)
    (rejection,) = translate_files(model, [f"{s3}/c.ply"], s3, overwrite)[1]
    assert "is an input of this command" in rejection.reason
    assert len(translate_files(model, scans, s3, overwrite)[0]) == 2
    blobs = read_blobs(s3)
    assert (blobs.pop("a.ply"), blobs.pop("b.ply.backup-1")) == (b"foreign", b"edited")
    assert blobs.keys() == {"b.ply", "c.ply", "changes.csv", "rejected.csv"}


def test_objects_that_change_during_the_run_reject_only_their_scans(model, s3, scans, monkeypatch):
    upload_directory(scans[0].parent, f"{s3}/in")
    store, split_batches = open_blob_store(s3), file_translation.split_batches

    def modify_objects(planned_scans):
        store.write_blob("in/a.ply", b"replaced")
        store.write_blob("out/b.ply", b"foreign")
        return split_batches(planned_scans)

    monkeypatch.setattr(file_translation, "split_batches", modify_objects)
    _, (first, second) = translate_files(model, [f"{s3}/in"], f"{s3}/out", TO_OLD)
    assert "changed while the command" in first.reason and "was modified while" in second.reason
    assert store.read_blob("out/b.ply") == b"foreign"
    assert [row["file"] for row in read_table(f"{s3}/out", "changes.csv")] == ["c.ply"]


def test_repeated_batch_replaces_its_own_first_attempt(s3):
    with open_output(s3, "translate") as output:
        for content in (b"first", b"second"):  # Another node may round differently.
            write = ObjectWrite(TransactionStep(name="a.ply"), content, {})
            assert output.writer.write_objects(0, {"a.ply": write}).keys() == {"a.ply"}
        other_write = replace(write, content=b"third")
        assert output.writer.write_objects(1, {"a.ply": other_write}) == {}
    assert read_blobs(s3) == {"a.ply": b"second"}


def test_second_command_on_one_prefix_is_rejected(model, s3, scans, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_S", 0.5)
    with open_output(s3, "translate"), pytest.raises(RaydentError, match="another raydent process"):
        translate_files(model, scans, s3, TO_OLD)
    assert read_blobs(s3) == {}


def test_s3_failure_ends_the_command_and_rejects_no_scan(model, s3, scans, tmp_path, monkeypatch):
    upload_directory(scans[0].parent, s3)
    listing = open_s3_input(s3)
    monkeypatch.setattr(file_translation, "open_input", lambda _: listing)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StorageError, match="Signature"):
        translate_files(model, [s3], tmp_path / "out", TO_OLD)
    assert not (tmp_path / "out").exists()


def test_keys_cannot_name_files_outside_the_output(model, s3, scans, tmp_path, monkeypatch):
    """SeaweedFS normalizes keys, which AWS does not, so this test substitutes the listing."""
    upload_directory(scans[0].parent, s3)
    listing, content = open_s3_input(s3), scans[0].read_bytes()
    valid_names = ["/root.ply", "x//twice.ply", "line\nbreak.ply", "f.ply", "g/h.ply"]
    invalid_names = [
        "../up.ply",
        "x/./y.ply",
        r"x\..\..\y.ply",
        "nul\0.ply",
        "n" * 300 + ".ply",
        "f.ply/h.ply",
    ]
    versions = dict.fromkeys(valid_names + invalid_names, listing.versions["a.ply"])
    monkeypatch.setattr(
        file_translation, "open_input", lambda _: replace(listing, versions=versions)
    )
    monkeypatch.setattr(S3File, "read_bytes", lambda _: content)
    _, rejections = translate_files(model, [s3], tmp_path / "deep/out", TO_OLD)
    assert {str(r.path).removeprefix(f"{s3}/") for r in rejections} == set(invalid_names)
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["out"]
    expected_names = {"root.ply", "twice.ply", *valid_names[2:], "changes.csv", "rejected.csv"}
    assert list_files(tmp_path / "deep/out") == expected_names


def test_file_name_that_is_not_utf8_gets_an_escaped_key(model, s3, tmp_path):
    scan = write_scan(tmp_path / os.fsdecode(b"m\xfcller.ply"))
    assert translate_files(model, [scan], s3, TO_OLD)[1] == []
    (row,) = read_table(s3, "changes.csv")
    assert row["file"] == "m%FCller.ply" and row["file"] in read_blobs(s3)

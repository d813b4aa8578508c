"""Replacement rules, atomicity and permissions of output directories."""

import json
import os
import stat
from itertools import count
from pathlib import Path

import pytest

from raydent import RaydentError
from raydent.storage import open_blob_store, open_output, publish_directory
from raydent.storage.blob_store import LocalBlobStore
from raydent.storage.s3 import S3BlobStore
from tests.storage.outputs import publish_files, read_files

OLD_FILES = {"metadata.json": "old", "weights": "old", "scans/1": "old"}
NEW_FILES = {"metadata.json": "new", "weights": "new", "scans/zähne 1+1.ply": "new"}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def test_output_replaces_recorded_files_and_keeps_foreign_files(location):
    foreign_files = {".DS_Store": "foreign", "scans/16.ply": "foreign"}
    for name in foreign_files:
        open_blob_store(location).write_blob(name, b"foreign")
    publish_files(location, OLD_FILES)
    publish_files(location, NEW_FILES)
    assert read_files(location) == NEW_FILES | foreign_files


@pytest.mark.parametrize("overwrite", [None, True])
def test_foreign_file_is_never_replaced(location, overwrite):
    open_blob_store(location).write_blob("weights", b"foreign")
    with pytest.raises(RaydentError, match="weights exists, and raydent has no record"):
        publish_files(location, NEW_FILES, overwrite=overwrite)
    assert read_files(location) == {"weights": "foreign"}


def test_edited_file_is_rejected_or_backed_up_and_never_deleted(location):
    publish_files(location, OLD_FILES)
    for name in ("weights", "scans/1"):
        open_blob_store(location).write_blob(name, b"edited")
    with pytest.raises(RaydentError, match="weights has changed since"):
        publish_files(location, NEW_FILES, overwrite=False)
    publish_files(location, NEW_FILES, overwrite=True)
    assert read_files(location) == NEW_FILES | {"weights.backup-1": "edited", "scans/1": "edited"}


def test_output_of_another_command_is_neither_replaced_nor_deleted(tmp_path):
    publish_files(tmp_path, OLD_FILES, "prepare")
    with pytest.raises(RaydentError, match="is an output of `raydent prepare`"):
        publish_files(tmp_path, NEW_FILES, overwrite=True)
    publish_files(tmp_path, {"model": "new"})
    assert read_files(tmp_path) == OLD_FILES | {"model": "new"}


def test_input_is_neither_replaced_nor_deleted(tmp_path):
    publish_files(tmp_path, OLD_FILES)
    with pytest.raises(RaydentError, match="weights is an input"):
        publish_files(tmp_path, NEW_FILES, sources=[tmp_path / "weights"], overwrite=True)
    publish_files(tmp_path, NEW_FILES, sources=[tmp_path / "scans/1"])
    assert read_files(tmp_path) == NEW_FILES | {"scans/1": "old"}


@pytest.mark.parametrize("name", ["weights", "scans"])
@pytest.mark.parametrize("kind", ["dangling link", "directory link", "wrong type"])
def test_links_and_wrong_types_are_conflicts(tmp_path, name, kind):
    (tmp_path / "other").mkdir()
    (output_directory := tmp_path / "out").mkdir()
    if kind == "wrong type":
        (output_directory / name).mkdir() if name == "weights" else (
            output_directory / name
        ).touch()
    else:
        (output_directory / name).symlink_to(
            tmp_path / ("other" if kind == "directory link" else "absent")
        )
    with pytest.raises(RaydentError, match=f"out/{name}"):
        publish_files(output_directory, NEW_FILES)
    assert {path.name for path in tmp_path.rglob("*")} == {"other", "out", name}


def test_file_created_during_staging_is_kept(tmp_path):
    with pytest.raises(RaydentError), publish_directory(tmp_path, "train", ["a"]) as directory:
        (directory / "a").write_text("new")
        (tmp_path / "a").write_text("foreign")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["foreign"]


def test_record_log_cannot_name_file_outside_directory(tmp_path):
    publish_files(tmp_path / "out", {"a": "same"})
    (tmp_path / "b").write_text("same")
    record_log = tmp_path / "out/.raydent-output/ledger.jsonl"
    record_log.write_text(json.dumps(json.loads(record_log.read_text()) | {"name": "../b"}))
    publish_files(tmp_path / "out", {"c": "new"})
    assert (tmp_path / "b").exists()


def test_exception_during_staging_leaves_output_unchanged(location):
    publish_files(location, OLD_FILES)
    with (
        pytest.raises(ZeroDivisionError),
        publish_directory(location, "train", NEW_FILES) as directory,
    ):
        (directory / "weights").write_text("new")
        raise ZeroDivisionError
    assert read_files(location) == OLD_FILES


def test_failure_at_any_write_leaves_the_old_or_the_new_files(location, monkeypatch):
    store_type = type(open_blob_store(location))
    method_names = {
        LocalBlobStore: ["write_blob", "move_blob", "append_to_blob"],
        S3BlobStore: ["write_blob", "upload_blob", "remove_blob"],
    }[store_type]
    outcomes = set()

    def fail_after_limit(method, call_limit):
        def call_method(store, *arguments):
            if ".raydent-lock" not in arguments and next(call_indices) >= call_limit:
                raise ConnectionResetError
            return method(store, *arguments)

        return call_method

    for call_limit in count():
        publish_files(location, OLD_FILES)
        call_indices = count()
        with monkeypatch.context() as patch:
            for name in method_names:
                patch.setattr(
                    store_type, name, fail_after_limit(getattr(store_type, name), call_limit)
                )
            try:
                publish_files(location, NEW_FILES)
                break
            except ConnectionResetError:
                pass
        files = read_files(location)
        assert files == OLD_FILES or files.items() >= NEW_FILES.items()
        outcomes.add(files["weights"])
    assert outcomes == {"old", "new"}
    assert read_files(location) == NEW_FILES
    assert not open_blob_store(location).find_names(".raydent-output/staging-*/**")


def test_working_directory_is_filled_in_place(tmp_path, monkeypatch):
    (output_directory := tmp_path / "out").mkdir(mode=0o710)
    monkeypatch.chdir(output_directory)
    inode, parent_time = output_directory.stat().st_ino, tmp_path.stat().st_mtime_ns
    for files in (OLD_FILES, NEW_FILES):
        publish_files(".", files)
    assert Path("weights").read_text() == "new"
    assert (output_directory.stat().st_ino, get_mode(output_directory)) == (inode, 0o710)
    assert tmp_path.stat().st_mtime_ns == parent_time  # So --out may be a mount point.


@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "expected"),
    [(0o755, 0o644, 0o644), (0o755, 0o600, 0o600), (0o700, 0o644, 0o600), (0o750, 0o644, 0o640)],
)
def test_output_is_no_more_readable_than_its_sources(tmp_path, directory_mode, file_mode, expected):
    (tmp_path / "scans").mkdir(mode=directory_mode)
    (source := tmp_path / "scans/a.ply").touch(mode=file_mode)
    (output_directory := tmp_path / "out").mkdir()
    for directory in (output_directory, tmp_path / "new"):
        publish_files(directory, NEW_FILES, sources=[source])
        assert {get_mode(path) for path in directory.rglob("*") if path.is_file()} == {expected}
    directory_modes = {
        get_mode(path) & 0o666 for path in (output_directory / "scans", tmp_path / "new")
    }
    assert (directory_modes, get_mode(output_directory)) == ({expected}, 0o755)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change a file's group")
def test_group_access_is_not_granted_to_another_group(tmp_path):
    (source := tmp_path / "a.ply").touch(mode=0o640)
    os.chown(source, -1, 4242)
    publish_files(tmp_path / "out", NEW_FILES, sources=[source])
    assert get_mode(tmp_path / "out/weights") == 0o600


def test_replaced_file_keeps_its_stricter_mode(tmp_path):
    publish_files(tmp_path, OLD_FILES)
    (tmp_path / "weights").chmod(0o600)
    with open_output(tmp_path, "train") as output:
        output.write_files({"weights": b"new"})
    assert get_mode(tmp_path / "weights") == 0o600

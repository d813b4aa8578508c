import stat
import subprocess
import sys
from pathlib import Path

import pytest

from raydent import RaydentError
from raydent.storage import ensure_local_copy, open_blob_store
from raydent.storage.cache import get_cached_directory
from raydent.storage.s3 import S3BlobStore
from tests.storage.outputs import publish_files, read_files


def test_uri_survives_conversion_to_path():
    assert open_blob_store(Path("s3://bucket/a/b/")) == S3BlobStore("bucket", "a/b")


@pytest.mark.parametrize("uri", ["gs://bucket/a", "s3://bucket", "s3://"])
def test_other_uris_are_rejected(uri):
    with pytest.raises(RaydentError, match="s3://bucket/prefix"):
        open_blob_store(uri)


def test_download_is_private_cached_and_current(s3, tmp_path):
    publish_files(s3, {"weights": "1", "scans/stale": "2"})
    inode = (ensure_local_copy(s3) / "weights").stat().st_ino
    assert (ensure_local_copy(s3) / "weights").stat().st_ino == inode
    assert stat.S_IMODE((tmp_path / "cache/raydent").stat().st_mode) == 0o700
    publish_files(s3, {"weights": "3"})
    assert read_files(s3) == {"weights": "3"}


def test_download_fetches_only_matching_objects(s3):
    publish_files(s3, {"weights": "1", "scans/large": "2"})
    assert [path.name for path in ensure_local_copy(s3, ["weights"]).iterdir()] == ["weights"]


def test_cached_version_is_pruned_only_after_its_reader_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "from raydent.storage.cache import get_cached_directory\n"
        "directory = get_cached_directory('origin', '1', lambda path: (path / 'a').touch())\n"
        "print(directory, flush=True)\n"
        "input()"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **options) as reader:
        first_version = Path(reader.stdout.readline().strip())
        get_cached_directory("origin", "2", lambda path: None)
        assert (first_version / "a").exists()
        reader.kill()
    get_cached_directory("origin", "2", lambda path: None)
    assert not first_version.exists()


def test_errors_name_the_location(s3, monkeypatch):
    with pytest.raises(RaydentError, match=f"{s3}: no matching objects"):
        ensure_local_copy(s3)
    with pytest.raises(RaydentError, match="s3://absent/a: "):
        ensure_local_copy("s3://absent/a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RaydentError, match=f"{s3}: .*Signature"):
        ensure_local_copy(s3)

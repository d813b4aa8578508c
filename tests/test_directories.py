"""Cache directories when the installation and the home directory are read-only."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import raydent
from raydent import directories
from tests.system_tools import UNSHARE_COMMAND, require_namespaces

CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "MPLCONFIGDIR", "TRITON_HOME")
# numba is imported first, so it has read its configuration before raydent changes it.
PROGRAM = """
import json, os, numba
from raydent.directories import select_cache_directory
from raydent.geometry import rigid_transform
import matplotlib

kernel = next(filter(numba.extending.is_jitted, vars(rigid_transform).values()))
paths = [kernel.stats.cache_path, matplotlib.get_cachedir(), matplotlib.get_configdir()]
print(json.dumps([*paths, os.environ["TRITON_HOME"], str(select_cache_directory())]))
"""


@pytest.fixture
def fallback_directory(tmp_path, monkeypatch):
    """The predictable fallback path, in an environment whose home directory is not writable."""
    monkeypatch.setattr(os, "environ", {"HOME": os.devnull})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directories._create_fallback_directory.cache_clear()
    yield tmp_path / f"raydent-cache-{os.geteuid()}"
    directories._create_fallback_directory.cache_clear()


def test_read_only_installation_and_home_use_private_temporary_caches(tmp_path):
    require_namespaces()
    (home := tmp_path / "home").mkdir()
    script = 'for path in "$1" "$HOME"; do mount -o bind,ro "$path" "$path" || exit; done'
    command = ["sh", "-c", f'{script}; exec "$0" -c "$2"', sys.executable]
    result = subprocess.run(
        [*UNSHARE_COMMAND, *command, Path(raydent.__file__).parent, PROGRAM],
        env={"HOME": str(home), "TMPDIR": str(tmp_path), "PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    (cache_directory,) = tmp_path.glob("raydent-cache-*")
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    for path in json.loads(result.stdout):
        assert Path(path).is_relative_to(cache_directory)


def test_writable_home_leaves_environment_unchanged(fallback_directory, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    directories.redirect_unwritable_caches()
    assert not set(CACHE_VARIABLES) & set(os.environ)
    assert directories.select_cache_directory() == tmp_path / ".cache/raydent"
    assert not fallback_directory.exists()


def test_user_cache_variables_are_kept(fallback_directory):
    os.environ["MPLCONFIGDIR"] = "/chosen"
    directories.redirect_unwritable_caches()
    assert os.environ["MPLCONFIGDIR"] == "/chosen"
    assert Path(os.environ["TRITON_HOME"]).parent == fallback_directory


@pytest.mark.parametrize("kind", ["private", "shared", "symlink", "file", "other_owner"])
def test_existing_fallback_directory_is_reused_only_if_private(
    kind, fallback_directory, tmp_path, monkeypatch
):
    if kind == "symlink":
        fallback_directory.symlink_to(tempfile.mkdtemp())
    elif kind == "file":
        fallback_directory.touch(0o600)
    else:
        if kind == "other_owner":
            other_user_id = os.geteuid() + 1
            monkeypatch.setattr(os, "geteuid", lambda: other_user_id)
            fallback_directory = tmp_path / f"raydent-cache-{other_user_id}"
        fallback_directory.mkdir()
        fallback_directory.chmod(0o777 if kind == "shared" else 0o700)
    parent_directory = directories.select_cache_directory().parent
    assert (parent_directory == fallback_directory) == (kind == "private")
    assert parent_directory.lstat().st_mode == 0o040700

"""The Makefile and scripts/tasks.py, in a copy of the set-up files and with a fake uv."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.system_tools import require_programs

ROOT = Path(__file__).parents[1]
FAKE_UV = """#!/bin/sh
case $1 in
    --version) echo "uv 99.0.0"; exit ;;
    venv) rm -rf .venv; mkdir -p .venv/bin; ln -s "$TEST_PYTHON" .venv/bin/python ;;
esac
echo "$*" >> uv.log
exit "${UV_STATUS:-0}"
"""
# Like a pyenv shim, this fails wherever .python-version names a Python that is not installed.
FAKE_SHIM = '#!/bin/sh\n[ ! -e .python-version ] && exec "$TEST_PYTHON" "$@"\n'


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    require_programs("make")
    directory = tmp_path / "my checkout"
    shutil.copytree(ROOT / "scripts", directory / "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, directory)
    write_script(tmp_path / "bin/uv", FAKE_UV)
    write_script(tmp_path / "bin/python3", FAKE_SHIM)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TEST_PYTHON", sys.executable)
    return directory


def run_make(checkout, target):
    """Return `venv` for each `uv venv` that `target` runs, and the argument of each install."""
    log_path = checkout / "uv.log"
    log_path.write_text("")
    subprocess.run(["make", target], cwd=checkout, check=True)
    commands = [line.split() for line in log_path.read_text().splitlines()]
    return [words[0] if words[0] == "venv" else words[-1] for words in commands]


def test_make_installs_only_when_inputs_change(checkout):
    assert run_make(checkout, "install") == ["venv", "."]
    assert run_make(checkout, "install") == []
    assert run_make(checkout, "install-dev") == [".[dev]"]
    assert run_make(checkout, "install") == []
    with (checkout / "constraints.txt").open("a") as constraints:
        constraints.write("example==1\n")
    assert run_make(checkout, "install") == [".[dev]"]


@pytest.mark.parametrize("script", ["echo Python 3.15.1", "echo Python 3.14.1", "exit 127"])
def test_make_rebuilds_environment_of_unsupported_python(checkout, script):
    run_make(checkout, "install")
    (checkout / ".venv/bin/python").unlink()
    write_script(checkout / ".venv/bin/python", f"#!/bin/sh\n{script}\n")
    assert run_make(checkout, "install") == ["venv", "."]


def test_make_rebuilds_environment_of_moved_checkout(checkout):
    run_make(checkout, "install")
    assert run_make(checkout.rename(checkout.with_name("moved")), "install") == ["venv", "."]


def test_make_repeats_failed_install(checkout, monkeypatch):
    run_make(checkout, "install")
    with monkeypatch.context() as patch, pytest.raises(subprocess.CalledProcessError):
        patch.setenv("UV_STATUS", "1")
        run_make(checkout, "install-dev")
    assert run_make(checkout, "install-dev") == [".[dev]"]


def test_download_uv_verifies_and_extracts_wheel(checkout, tmp_path, monkeypatch):
    spec = spec_from_file_location("tasks", checkout / "scripts/tasks.py")
    spec.loader.exec_module(tasks := module_from_spec(spec))
    wheel_path = tmp_path / "uv-99.0.0-py3-none-macosx_11_0_arm64.whl"
    with zipfile.ZipFile(wheel_path, "w") as wheel:
        wheel.writestr("uv-99.0.0.data/scripts/uv", FAKE_UV)
    index_path, sha256 = tmp_path / "index.html", hashlib.sha256(wheel_path.read_bytes())
    index_path.write_text(f'<a href="../../{wheel_path.name}#sha256={sha256.hexdigest()}">')
    monkeypatch.setattr(tasks.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(tasks.platform, "machine", lambda: "arm64")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "file:///simple")
    files = {"file:///simple/uv/": index_path, f"file:///{wheel_path.name}": wheel_path}
    monkeypatch.setattr(tasks, "urlopen", lambda url, timeout: files[url].open("rb"))

    tasks.download_uv("99.0.0")
    assert tasks.query_version(tasks.LOCAL_UV) == (99, 0, 0)
    wheel_path.write_bytes(b"corrupt")
    with pytest.raises(ValueError, match="SHA-256"):
        tasks.download_uv("99.0.0")


def test_constraints_pin_every_dependency_without_urls():
    text = (ROOT / "constraints.txt").read_text()
    assert "://" not in text
    pinned_versions = dict(re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for line in project["dependencies"] + project["optional-dependencies"]["dev"]:
        requirement = Requirement(line)
        assert pinned_versions[canonicalize_name(requirement.name)] in requirement.specifier, line

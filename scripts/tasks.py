"""Create .venv with uv, then run a task in it. `make TASK` calls this; on Windows, run it directly.

This file runs before the project's Python is installed, so it uses only the standard library and
the syntax of Python 3.6.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Tuple
from urllib.parse import urljoin
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
EXECUTABLE_SUFFIX = ".exe" if os.name == "nt" else ""
PYTHON = BIN / f"python{EXECUTABLE_SUFFIX}"
STAMP = VENV / "raydent-install.json"
LOCAL_UV = ROOT / ".cache" / "uv" / "bin" / f"uv{EXECUTABLE_SUFFIX}"
PYPROJECT, CONSTRAINTS = ROOT / "pyproject.toml", ROOT / "constraints.txt"

# A module's tests share servers and may depend on their order, so one worker runs them all.
# tests/parallel_plugin.py orders the modules.
XDIST_OPTIONS = "--numprocesses=2 --dist=loadfile --no-loadscope-reorder"
PYTEST_COMMAND = f"python -m pytest -q --durations=15 {XDIST_OPTIONS}"
# For each task: whether it needs the `dev` extra, and the commands that it runs from .venv.
VENV_TASKS = {
    "install": (False, []),
    "install-dev": (True, []),
    "demo": (False, ["raydent demo"]),
    "test": (True, [f"{PYTEST_COMMAND} -m not(extended)"]),
    "test-extended": (True, [f"{PYTEST_COMMAND} -m extended"]),
    "lint": (True, ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
}
UV_WHEEL_PLATFORMS = {
    ("Linux", "x86_64"): "manylinux.*_x86_64",
    ("Linux", "aarch64"): "manylinux.*_aarch64",
    ("Darwin", "arm64"): "macosx.*_arm64",
    ("Windows", "AMD64"): "win_amd64",
}


def run_command(*arguments: object) -> None:
    """Run a command in the checkout. If it fails, exit with its status."""
    process = subprocess.Popen([str(argument) for argument in arguments], cwd=str(ROOT))
    try:
        process.wait()
    except KeyboardInterrupt:
        process.wait()  # The command received Ctrl-C too, and needs time to clean up.
        raise
    if process.returncode:
        sys.exit(process.returncode)


def parse_version(text: str) -> Tuple[int, ...]:
    """Return the first dotted number in `text`, or () if there is none."""
    match = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, match.group().split("."))) if match else ()


def query_version(executable: object) -> Tuple[int, ...]:
    """Return the version that `executable --version` prints, or () if it does not run."""
    try:
        output = subprocess.check_output(
            [str(executable), "--version"], cwd=str(ROOT), stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return ()
    return parse_version(output.decode())


def read_setting(path: Path, pattern: str) -> str:
    match = re.search(pattern, path.read_text(encoding="utf-8"), re.MULTILINE)
    if not match:
        sys.exit(f"Error: {path}: no line matches {pattern}")
    return match.group(1)


def read_python_requirement() -> str:
    return read_setting(PYPROJECT, r'^requires-python = "(>=[\d.]+,<[\d.]+)"')


def find_or_install_uv() -> Path:
    """Return a uv that is at least the pinned version. If there is none, install one in .cache/."""
    version = read_setting(CONSTRAINTS, r"^uv==([\d.]+)")
    for candidate in (shutil.which("uv"), LOCAL_UV):
        if candidate and query_version(candidate) >= parse_version(version):
            return Path(candidate)
    print(f"Installing uv {version} in {LOCAL_UV.parent}", flush=True)
    # pip comes first because it has the user's index, proxy and certificate settings.
    pip_command = [sys.executable, "-m", "pip", "install", "--upgrade", "--only-binary=:all:"]
    subprocess.call(
        [*pip_command, "--target", str(LOCAL_UV.parents[1]), f"uv=={version}"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if query_version(LOCAL_UV) != parse_version(version):
        try:
            download_uv(version)
        except (OSError, ValueError) as error:
            sys.exit(f"Error: cannot install uv {version}: {error}. Install it and put it on PATH.")
    return LOCAL_UV


def download_uv(version: str) -> None:
    """Extract LOCAL_UV from its wheel, for a Python whose pip is missing (Debian) or too old."""
    system = (platform.system(), platform.machine())
    if system not in UV_WHEEL_PLATFORMS:
        raise ValueError(f"unsupported platform {' '.join(system)}")
    index_url = os.environ.get("UV_DEFAULT_INDEX", "https://pypi.org/simple").rstrip("/") + "/uv/"
    with urlopen(index_url, timeout=60) as response:
        links = re.findall(r'href="([^"#]+)#sha256=(\w+)"', response.read().decode())
    wheel_pattern = rf"uv-{re.escape(version)}-py3-none-{UV_WHEEL_PLATFORMS[system]}.*\.whl$"
    wheels = [(url, sha256) for url, sha256 in links if re.search(wheel_pattern, url)]
    if not wheels:
        raise ValueError(f"{index_url} has no wheel for {' '.join(system)}")
    url, expected_sha256 = wheels[0]
    with urlopen(urljoin(index_url, url), timeout=60) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != expected_sha256:
        raise ValueError(f"{url} does not match its SHA-256")
    LOCAL_UV.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(BytesIO(content)) as wheel:
        LOCAL_UV.write_bytes(wheel.read(f"uv-{version}.data/scripts/{LOCAL_UV.name}"))
    LOCAL_UV.chmod(0o755)


def read_stamp() -> dict:
    try:
        return json.loads(STAMP.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}


def install_project(needs_dev_extra: bool) -> None:
    """Bring .venv up to date. If it already is, this needs neither uv nor a network."""
    python_requirement, stamp = read_python_requirement(), read_stamp()
    minimum_version, excluded_version = map(parse_version, python_requirement.split(","))
    # The scripts of a virtual environment hold absolute paths, so a moved one is rebuilt too.
    is_moved = stamp.get("root", str(ROOT)) != str(ROOT)
    if is_moved or not minimum_version <= query_version(PYTHON) < excluded_version:
        uv = find_or_install_uv()
        run_command(uv, "venv", "--clear", "--python", python_requirement, VENV)
        stamp = {}
    new_stamp = {
        "root": str(ROOT),
        "inputs": hashlib.sha256(PYPROJECT.read_bytes() + CONSTRAINTS.read_bytes()).hexdigest(),
        "dev": needs_dev_extra or stamp.get("dev", False),
    }
    if stamp != new_stamp:
        print(f"Installing raydent and its dependencies in {VENV}", flush=True)
        # Relative paths, because uv splits the value of --constraints at spaces.
        options = ["--constraints", CONSTRAINTS.name, "--build-constraints", CONSTRAINTS.name]
        options += ["--editable", ".[dev]" if new_stamp["dev"] else "."]
        run_command(find_or_install_uv(), "pip", "install", "--python", PYTHON, *options)
        STAMP.write_text(json.dumps(new_stamp), encoding="utf-8")


def build_wheel() -> None:
    options = ["--python", read_python_requirement(), "--build-constraints", CONSTRAINTS.name]
    run_command(find_or_install_uv(), "build", "--wheel", *options)


def upgrade_constraints() -> None:
    """Pin every package to the latest release that pyproject.toml allows, for all platforms."""
    minimum_version = ".".join(map(str, parse_version(read_python_requirement())))
    options = ["--quiet", "--upgrade", "--universal", "--no-annotate", "--extra=dev"]
    options += [f"--python-version={minimum_version}", f"--output-file={CONSTRAINTS.name}"]
    options += ["--custom-compile-command=make constraints", PYPROJECT.name]
    run_command(find_or_install_uv(), "pip", "compile", *options)


def main() -> None:
    uv_tasks = {"wheel": build_wheel, "constraints": upgrade_constraints}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=[*VENV_TASKS, *uv_tasks])
    task = parser.parse_args().task
    if task in uv_tasks:
        uv_tasks[task]()
        return
    needs_dev_extra, commands = VENV_TASKS[task]
    install_project(needs_dev_extra)
    os.environ["PATH"] = os.pathsep.join([str(BIN), os.environ.get("PATH", "")])
    for command in commands:
        print(command, flush=True)
        program, *program_arguments = command.split()
        run_command(BIN / f"{program}{EXECUTABLE_SUFFIX}", *program_arguments)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from raydent.networks.entry_points import load_plugin


@pytest.fixture(scope="session")
def plugin_directory(tmp_path_factory):
    """The directory into which example_package is built and installed."""
    directory = tmp_path_factory.mktemp("site-packages")
    command = [find_uv_bin(), "pip", "install", "--quiet", "--offline", "--no-cache", "--no-deps"]
    command += ["--no-build-isolation", "--python", sys.executable, "--target", directory]
    subprocess.run([*command, Path(__file__).with_name("example_package")], check=True)
    return directory


@pytest.fixture
def set_site_packages(monkeypatch):
    """Return a function that makes the packages in its directories the only extra ones."""
    original_path = list(sys.path)

    def set_directories(*directories):
        monkeypatch.setattr(sys, "path", [*map(str, directories), *original_path])
        load_plugin.cache_clear()

    yield set_directories
    load_plugin.cache_clear()

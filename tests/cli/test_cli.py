import socket
import subprocess
import sys
from importlib.metadata import version

import pytest


def test_help_lists_commands_without_importing_large_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "raydent", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    for name in ("demo", "prepare", "translate", "reproduce", "compare", "sweep", "serve"):
        assert f"\n  {name} " in result.stdout
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert not imported_modules & {"numpy", "torch", "ray", "mlflow"}


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["prepare", ".", "--manifest", "absent.csv"], "absent.csv"),
        (["train", "absent", "--preset", "fast"], "--preset fast"),
        (["train", "absent", "--config", "absent.yaml"], "absent.yaml"),
        (["train", "absent", "--translator", "gan"], "translator"),
        (["translate", "absent", "tooth.ply", "--to", "old"], "absent"),
        (["reproduce", "absent"], "absent"),
        (["simulate", "--teeth", "0"], "--teeth"),
        (["simulate", "--tooth", "19"], "tooth '19'"),
    ],
)
def test_invalid_argument_prints_one_line_that_names_it(cli, tmp_path, arguments, expected_text):
    result = cli(*arguments, "--out", "out", cwd=tmp_path)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert expected_text in line
    assert not list(tmp_path.iterdir())


def test_version_option_prints_package_version(cli):
    assert cli("--version").stdout == f"raydent {version('raydent')}\n"


def test_dashboard_port_in_use_prints_one_line(cli, dataset, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = cli("train", dataset.path, "--out", tmp_path / "model", "--dashboard-port", port)
    expected = f"Error: --dashboard-port {port}: Address already in use; choose another port"
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, expected)

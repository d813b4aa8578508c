"""Under `uv run`, Ray must not upload the working directory."""

import os
import subprocess
import sys

import pytest

from tests.system_tools import require_programs

UV_RUNTIME_ENV_VARIABLE = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
# `ray.init` passes its runtime environment through this function, and uploads its `working_dir`.
PRINT_WORKING_DIRECTORY = """
from ray._private.worker import _maybe_modify_runtime_env
print(_maybe_modify_runtime_env({}, False).get("working_dir"))
"""


@pytest.mark.parametrize(
    ("imports", "variables", "is_uploaded"),
    [
        ("import ray", {}, True),  # The control: Ray's default.
        ("import ray, raydent", {}, False),
        ("import raydent, ray", {}, False),
        (
            "import ray, raydent",
            {UV_RUNTIME_ENV_VARIABLE: "1"},
            True,
        ),  # The user's choice, for the user's Ray.
    ],
)
def test_importing_raydent_disables_upload(imports, variables, is_uploaded, tmp_path):
    require_programs("uv")
    (tmp_path / "program.py").write_text(imports + PRINT_WORKING_DIRECTORY)
    environment = {
        name: value for name, value in os.environ.items() if name != UV_RUNTIME_ENV_VARIABLE
    }
    output = subprocess.check_output(
        ["uv", "run", "--offline", "--no-project", "program.py"],
        cwd=tmp_path,
        env=environment | variables | {"VIRTUAL_ENV": sys.prefix},
        text=True,
    )
    assert output.strip() == (str(tmp_path) if is_uploaded else "None")

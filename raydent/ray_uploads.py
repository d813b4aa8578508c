"""Stop Ray from uploading the working directory, which may hold scans, under `uv run`."""

import os
import sys

_VARIABLE = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"


def disable_working_directory_upload(*, override_environment: bool) -> None:
    """Disable Ray's `uv run` hook, whether or not Ray is already imported.

    Unless `override_environment` is true, a value that the user gave the variable is kept.
    """
    if _VARIABLE in os.environ and not override_environment:
        return
    os.environ[_VARIABLE] = "0"
    if ray_constants := sys.modules.get("ray._private.ray_constants"):
        setattr(ray_constants, _VARIABLE, False)  # Private API: Ray has read the variable.

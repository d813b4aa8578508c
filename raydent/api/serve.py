"""`raydent serve`."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from raydent.api.arguments import PathArgument
from raydent.errors import RaydentError
from raydent.process_state import enter_and_restore, restore_process_state
from raydent.records import format_validation_error
from raydent.serving import local_server
from raydent.serving.addresses import format_address
from raydent.serving.model_snapshot import fetch_snapshot
from raydent.serving.settings import RequestLimits, ServeSettings


@contextmanager
def serve_model(
    model: PathArgument,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    watch: float = 5,
    limits: Mapping[str, float | str] | None = None,
) -> Iterator[str]:
    """Serve `model` over HTTP for the duration of the block, and yield the endpoint's URL.

    `watch` is the polling interval for a new model in seconds; 0 disables it. `limits` overrides
    `megabytes`, `vertices`, `seconds` or `pending`. Raises `RaydentError` if start-up fails.
    """
    settings = build_serve_settings(model, watch, limits)
    local_server.check_address(host, port)
    _require_no_running_serve(port)
    with restore_process_state():  # Reports an invalid model before Ray starts.
        fetch_snapshot(settings.model).load_model()
    with enter_and_restore(local_server.run_local_server(settings, host, port)):
        yield f"http://{format_address(host, port)}"


def build_serve_settings(
    model: PathArgument, watch: float, limits: Mapping[str, float | str] | None
) -> ServeSettings:
    """Return the settings for the options of `serve_model`. Raises `RaydentError`."""
    try:
        request_limits = RequestLimits.model_validate(dict(limits or {}))
    except ValidationError as error:
        raise RaydentError(f"--limit {format_validation_error(error)}") from None
    if not watch >= 0:
        raise RaydentError(f"--watch={watch} must be at least 0 seconds")
    location = os.fspath(model)
    # Replicas have another working directory. A symlink is not resolved, so it can be retargeted.
    if not location.startswith(("models:", "s3://")):
        location = str(Path(location).absolute())
    return ServeSettings(model=location, watch_s=watch, limits=request_limits)


def _require_no_running_serve(port: int) -> None:
    """A Ray has one HTTP proxy, so a second `serve.start` would silently ignore `port`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        from ray import serve

        if serve.status().proxies:
            raise RaydentError(
                f"cannot serve on port {port}: Ray Serve is already running in this process's Ray; "
                "stop it first, or use another process"
            )

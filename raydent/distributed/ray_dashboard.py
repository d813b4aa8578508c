"""The optional dashboard of a local Ray, which listens on loopback and requires Ray's token."""

import os
import socket
from pathlib import Path
from typing import Any

from raydent.errors import RaydentError

DASHBOARD_PORT_VARIABLE = "RAYDENT_DASHBOARD_PORT"  # `--dashboard` sets it.
DEFAULT_DASHBOARD_PORT = 8265
_HOST = "127.0.0.1"


def is_dashboard_requested() -> bool:
    """Return whether RAYDENT_DASHBOARD_PORT is set."""
    return bool(os.environ.get(DASHBOARD_PORT_VARIABLE))


def get_dashboard_url() -> str:
    """Return the URL of the requested dashboard."""
    return f"http://{_HOST}:{os.environ[DASHBOARD_PORT_VARIABLE]}"


def build_dashboard_options() -> dict[str, Any]:
    """Return the options of `ray.init`. Raises `RaydentError` if the port is invalid or in use."""
    if not is_dashboard_requested():
        return {"include_dashboard": False}
    text = os.environ[DASHBOARD_PORT_VARIABLE]
    if not (text.isdecimal() and 1 <= (port := int(text)) <= 65535):
        raise RaydentError(f"{DASHBOARD_PORT_VARIABLE}={text}: must be a port from 1 to 65535")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = str(error.strerror).split(" (")[0]
        raise RaydentError(f"--dashboard-port {port}: {cause}; choose another port") from None
    return {"include_dashboard": True, "dashboard_host": _HOST, "dashboard_port": port}


def write_dashboard_token(ray_directory: Path) -> str:
    """Write Ray's token to a private file, and return a message with its path and the URL.

    The token allows running code as this user, so it is kept off the console, which may be logged.
    """
    path = ray_directory / "auth_token"
    path.touch(mode=0o600)
    path.write_text(os.environ["RAY_AUTH_TOKEN"])
    return f"Ray's dashboard is at {get_dashboard_url()}; sign in with the token in {path}"

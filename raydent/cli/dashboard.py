"""The `--dashboard` options, which every command that can start Ray has."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from raydent.distributed.ray_dashboard import DASHBOARD_PORT_VARIABLE, DEFAULT_DASHBOARD_PORT

_PORT_HELP = f"Implies --dashboard. By default, {DEFAULT_DASHBOARD_PORT}."


def _request_dashboard(
    *,
    dashboard: Annotated[
        bool, Option("--dashboard", help="Serve Ray's dashboard on loopback while Ray runs.")
    ] = False,
    dashboard_port: Annotated[
        int | None, Option("--dashboard-port", min=1, max=65535, metavar="PORT", help=_PORT_HELP)
    ] = None,
) -> None:
    if dashboard_port:
        os.environ[DASHBOARD_PORT_VARIABLE] = str(dashboard_port)
    elif dashboard and not os.environ.get(DASHBOARD_PORT_VARIABLE):
        os.environ[DASHBOARD_PORT_VARIABLE] = str(DEFAULT_DASHBOARD_PORT)


def add_dashboard_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the options `--dashboard` and `--dashboard-port`."""
    options = inspect.signature(_request_dashboard).parameters

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        _request_dashboard(**{name: arguments.pop(name) for name in options})
        command(**arguments)

    parameters = [*inspect.signature(command).parameters.values(), *options.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command

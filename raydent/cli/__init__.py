"""The command line. Each command imports its implementation lazily, so that --help is fast."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import raydent
from raydent.cli import (
    compare,
    demo,
    evaluate,
    prepare,
    register,
    reproduce,
    serve,
    simulate,
    sweep,
    train,
    translate,
)
from raydent.cli.dashboard import add_dashboard_options
from raydent.errors import RaydentError

app = typer.Typer(
    help="Learn how teeth age from unpaired scans, then age or de-age any tooth. Lengths are mm.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"raydent {raydent.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "simulate": simulate.run_simulate,
    "prepare": prepare.run_prepare,
    "train": train.run_train,
    "translate": translate.run_translate,
    "evaluate": evaluate.run_evaluate,
    "reproduce": reproduce.run_reproduce,
    "compare": compare.run_compare,
    "sweep": sweep.run_sweep,
    "register": register.run_register,
    "serve": serve.run_serve,
}
_COMMANDS_WITHOUT_RAY = ("simulate", "compare", "register")
for command_name, command in _COMMANDS.items():
    uses_ray = command_name not in _COMMANDS_WITHOUT_RAY
    app.command(command_name)(add_dashboard_options(command) if uses_ray else command)


def main() -> None:
    """Run the command in `sys.argv`. An expected error prints one line and exits with status 1."""
    # Importing torch creates many long-lived objects. Garbage collection over them, repeatedly
    # during import and once more at exit, takes much of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # By default these signals end Python without the `finally` blocks that remove staged files.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="raydent", standalone_mode=False))
    except typer.TyperException as error:
        _exit_with_error(error.format_message())
    except RaydentError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _exit_with_error(message: str) -> None:
    from raydent.progress import print_message

    print_message(f"Error: {message}")
    sys.exit(1)

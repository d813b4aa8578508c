"""Undo the process-wide changes that Ray, MLflow and training make during a call from Python."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from raydent.shared_context import SharedContext

# Ray keeps a process's first token, and resetting it can abort the process. A later `ray.init`
# fails unless the processes that it starts inherit that token.
_KEPT_VARIABLES = {"RAY_AUTH_TOKEN"}


@contextmanager
def _revert_changes_on_exit() -> Iterator[None]:
    with ExitStack() as revert_changes, _record_changes(revert_changes.callback):
        yield


_shared_restoration = SharedContext(_revert_changes_on_exit)


@contextmanager
def restore_process_state() -> Iterator[None]:
    """Restore the environment, the signal handlers and torch's CPU generator after the block.

    They are process-wide, so of several concurrent blocks the last one to exit restores them.
    """
    with _shared_restoration.hold_reference():
        yield


@contextmanager
def enter_and_restore[T](context: AbstractContextManager[T]) -> Iterator[T]:
    """Enter `context`. Afterwards undo the changes of its entry and exit, but not of the block."""
    with ExitStack() as revert_changes, ExitStack() as stack:
        with _record_changes(revert_changes.callback):
            value = stack.enter_context(context)
        try:
            yield value
        finally:
            with _record_changes(revert_changes.callback):
                stack.close()


@contextmanager
def _record_changes(add_callback: Callable[..., Any]) -> Iterator[None]:
    """Pass `add_callback` a function and its arguments for each change of the block to undo."""
    environment = dict(os.environ)
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    torch = sys.modules.get("torch")
    generator_state = torch.get_rng_state() if torch else None
    try:
        yield
    finally:
        for name in {*environment, *os.environ} - _KEPT_VARIABLES:
            if os.environ.get(name) != environment.get(name):
                add_callback(_set_variable, name, environment.get(name))
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                add_callback(_set_handler, number, handler)
        if torch:
            torch.set_rng_state(generator_state)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _set_handler(number: int, handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():  # No other thread may set one.
        signal.signal(number, handler)

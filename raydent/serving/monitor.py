"""Report model update errors on the console, which does not receive the replicas' logs."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from raydent.serving.app import APP_NAME

_POLL_INTERVAL_S = 5


def report_update_errors(print_message: Callable[[str], None]) -> NoReturn:
    """Poll the running application until interrupted, and print each new update error once."""
    handle = serve.get_app_handle(APP_NAME)
    printed_error = None
    while True:
        time.sleep(_POLL_INTERVAL_S)
        with suppress(RayError, RayServeException, TimeoutError):  # A replica may be restarting.
            update_error = handle.get_update_error.remote().result(timeout_s=_POLL_INTERVAL_S)
            if update_error and update_error != printed_error:
                print_message(update_error)
            printed_error = update_error

"""Join a Ray cluster, or start a Ray that listens only on loopback and makes no outbound call."""

import logging
import os
import signal
import site
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import joblib
import yaml

from raydent.directories import get_data_directory
from raydent.distributed.ray_dashboard import (
    build_dashboard_options,
    get_dashboard_url,
    is_dashboard_requested,
    write_dashboard_token,
)
from raydent.distributed.ray_directory import create_ray_directory
from raydent.distributed.ray_environment import (
    DRIVER_VARIABLES,
    SINGLE_NODE_DEFAULTS,
    SINGLE_NODE_VARIABLES,
    get_proxy_exclusions,
    override_environment,
    select_auth_token,
)
from raydent.distributed.ray_watchdog import get_ray_environment
from raydent.errors import RaydentError, format_error_cause
from raydent.progress import print_message
from raydent.ray_uploads import disable_working_directory_upload

_CLUSTER_CONFIG = "ray_bootstrap_config.yaml"  # `ray up` leaves it in the head's home directory.
_QUIET_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_JOB_OPTION_NAMES = {*_QUIET_OPTIONS, "namespace", "runtime_env", "logging_config"}


def load_cluster_config() -> dict[str, Any]:
    """Return the `ray up` config if this is its head and RAY_ADDRESS is not `local`, else {}."""
    path = Path.home() / _CLUSTER_CONFIG
    is_head = os.environ.get("RAY_ADDRESS") != "local" and path.is_file()
    return (yaml.safe_load(path.read_bytes()) if is_head else None) or {}


def is_on_cluster() -> bool:
    """Whether to join a running cluster: at RAY_ADDRESS, or on a head that `ray up` started."""
    return (os.environ.get("RAY_ADDRESS") or "local") != "local" or bool(load_cluster_config())


def get_node_affinity_options(node_id: str) -> dict[str, Any]:
    """Return options that run an actor or task on `node_id`, even if it has no free CPU."""
    return {
        "num_cpus": 0,
        "label_selector": {"ray.io/node-id": node_id},
        "scheduling_strategy": "DEFAULT",  # Not in the caller's placement group.
    }


@contextmanager
def open_ray_session(**options: Any) -> Iterator[None]:
    """Join the running cluster, or run a loopback-only Ray for the duration of the block.

    A Ray that the caller has already started is used as it is, and left running. `options` go to
    `ray.init`; those that size a new Ray, such as `num_cpus`, do not apply to a running cluster.
    Raises `RaydentError` if Ray cannot be started or joined.
    """
    os.environ.update(DRIVER_VARIABLES)
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    if not (is_joining := is_on_cluster()):
        os.environ.update(SINGLE_NODE_DEFAULTS | dict(os.environ) | SINGLE_NODE_VARIABLES)
        os.environ["RAY_AUTH_TOKEN"] = select_auth_token()
    elif config := load_cluster_config():
        os.environ.setdefault("RAY_AUTH_MODE", config.get("auth_mode", "token"))
    os.environ.update(get_proxy_exclusions())
    disable_working_directory_upload(override_environment=True)
    import ray  # It reads the variables above on import.
    from ray._private import worker

    # Private API: no option stops Ray from printing a paragraph for each process that dies.
    worker.listen_error_messages = lambda *_: None  # type: ignore[assignment]

    with ExitStack() as stack:
        ray_directory = None if is_joining else stack.enter_context(create_ray_directory())
        stack.callback(ray.shutdown)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            if ray_directory:
                _start_local_ray(ray_directory, options)
            else:
                _join_cluster({name: options[name] for name in options.keys() & _JOB_OPTION_NAMES})
        except SystemExit as exit_request:  # Ray's own handler, which is active during `ray.init`.
            if exit_request.code == signal.SIGTERM and callable(sigterm_handler):
                sigterm_handler(signal.SIGTERM, None)
            raise
        # `ray.init` installs a Python handler that raises SystemExit, and over it a native one that
        # aborts after 3 s, before cleanup ends. Reinstall the caller's, or else Ray's Python one.
        if not callable(sigterm_handler):
            sigterm_handler = signal.getsignal(signal.SIGTERM)
        if callable(sigterm_handler) and threading.current_thread() is threading.main_thread():
            stack.enter_context(_use_sigterm_handler(sigterm_handler))
        yield


@contextmanager
def _use_sigterm_handler(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Install `handler`, and keep its exit status, which a blocked `ray.get` changes to 1."""
    exit_requests: list[SystemExit] = []

    def call_handler(signal_number: int, frame: FrameType | None) -> None:
        try:
            handler(signal_number, frame)
        except SystemExit as exit_request:
            exit_requests.append(exit_request)
            raise

    signal.signal(signal.SIGTERM, call_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if exit_requests:
            raise exit_requests[0]


def _join_cluster(options: dict[str, Any]) -> None:
    import ray

    address = os.environ.get("RAY_ADDRESS") or "auto"
    if "://" in address:
        raise RaydentError(f"RAY_ADDRESS {address}: run on the cluster, as `ray job submit` does")
    try:
        ray.init(address, **_QUIET_OPTIONS | options)
    except (ConnectionError, ValueError) as error:
        raise RaydentError(f"cannot join Ray at {address}: {format_error_cause(error)}") from None
    if is_dashboard_requested():
        print_message(f"Ignoring --dashboard: the cluster at {address} runs its own")


def _start_local_ray(home: Path, options: dict[str, Any]) -> None:
    import ray
    from ray._private import ray_constants

    # Private API: the constant is fixed on import, which may have come before the variable was set.
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Ray probes cloud metadata addresses unless this file is in its home directory. Its workers get
    # the real home back, for the user's credentials.
    (home / _CLUSTER_CONFIG).write_text("{}")
    runtime_env = options.get("runtime_env", {})
    variables = {"HOME": str(Path.home()), **runtime_env.get("env_vars", {})}
    if is_dashboard_requested():  # Otherwise Ray Train's state queries fail if another Ray runs.
        variables["RAY_API_SERVER_ADDRESS"] = get_dashboard_url()
    options = {
        **build_dashboard_options(),
        "num_cpus": joblib.cpu_count(),  # Unlike Ray's count, it respects the CPU affinity.
        **options,
        "runtime_env": runtime_env | {"env_vars": variables},
    }
    overrides = {"HOME": str(home), "USERPROFILE": str(home), "PYTHONUSERBASE": site.getuserbase()}
    with (
        # The MLflow writer's thread may look for its store while HOME is replaced.
        override_environment({"RAYDENT_HOME": str(get_data_directory())}),
        override_environment(overrides | get_ray_environment(home)),
    ):
        try:
            ray.init("local", **_QUIET_OPTIONS | options)
        except Exception as error:  # Ray raises a plain `Exception` when its start-up times out.
            raise RaydentError(f"cannot start Ray: {format_error_cause(error)}") from None
    if is_dashboard_requested():
        print_message(write_dashboard_token(home))

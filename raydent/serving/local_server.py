"""`raydent serve`: run the application on this node until SIGINT or SIGTERM."""

import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import joblib
import torch

from raydent.distributed.ray_runtime import is_on_cluster, open_ray_session
from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.serving.addresses import format_address, is_loopback
from raydent.serving.authentication import get_api_key_hash
from raydent.serving.model_snapshot import fetch_snapshot
from raydent.serving.protocol import API_KEY_ENV_VAR
from raydent.serving.settings import ServeSettings

# Functions import Ray themselves: it reads the variables that `open_ray_session` sets on import.
if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

_MAX_REPLICAS = 8  # Each is a process of about 400 MB.


def serve_until_stopped(settings: ServeSettings, host: str, port: int) -> None:
    """Serve until SIGINT or SIGTERM, which also cancel the start-up. Raises `RaydentError`."""
    check_address(host, port)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        snapshot = fetch_snapshot(settings.model)
        notices = snapshot.load_model().notices
        print_message(f"Starting with model {snapshot.version}...")
        with run_local_server(settings, host, port):
            from raydent.serving.monitor import report_update_errors

            with suppress(KeyboardInterrupt):
                for notice in notices:
                    print_message(notice)
                print_message(f"Serving at http://{format_address(host, port)} (Ctrl-C stops)")
                report_update_errors(print_message)
            print_message("Stopping after the in-flight requests finish. Ctrl-C again stops now.")


@contextmanager
def run_local_server(settings: ServeSettings, host: str, port: int) -> Iterator[None]:
    """Run the endpoint during the block, then drain it. Raises `RaydentError` if start-up fails."""
    with open_ray_session():
        handle = None
        try:
            handle = _deploy_application(settings, host, port)
            yield
            # Serve would stop the model deployments while the ingress still needs them.
            handle.broadcast("drain").results(return_exceptions=True)
        finally:
            # After an incomplete start-up, a local Ray's shutdown kills the replicas at once.
            if handle is not None or is_on_cluster():
                _delete_application(handle)


def build_local_options() -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the Serve options of the ingress and of the model deployments, for this node.

    Replicas are pinned to it. Serve would otherwise spread them over a cluster's GPU workers,
    which the autoscaler could then never release.
    """
    import ray

    from raydent.serving.app import build_actor_options, build_autoscaling_config

    node_id = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)
    # Ray also reports GPUs that torch cannot use: on Apple silicon, or with a CPU build.
    gpu_fraction = 0.25 if resources.get("GPU") and torch.cuda.is_available() else 0
    # Replicas time-share the node's cores, so they reserve none.
    actor_options = build_actor_options(num_cpus=0, label_selector={"ray.io/node-id": node_id})
    max_replicas = min(joblib.cpu_count(), _MAX_REPLICAS)
    ingress_options = {
        "ray_actor_options": actor_options,
        "autoscaling_config": build_autoscaling_config(min(max_replicas, 2), max_replicas),
    }
    model_options = {
        "ray_actor_options": actor_options | {"num_gpus": gpu_fraction},
        "autoscaling_config": build_autoscaling_config(1, 1 if gpu_fraction else max_replicas),
    }
    return ingress_options, model_options


def _deploy_application(settings: ServeSettings, host: str, port: int) -> DeploymentHandle:
    from ray import serve

    from raydent.serving.app import APP_NAME, LOGGING_CONFIG, compose_application

    logging.getLogger("ray.serve").setLevel(logging.CRITICAL)
    application = compose_application(settings, *build_local_options())
    try:
        serve.start(http_options={"host": host, "port": port}, logging_config=LOGGING_CONFIG)
        return serve.run(application, name=APP_NAME)
    except Exception as error:  # Ray's timeouts and actor failures have no common base class.
        # The message may embed a remote traceback, whose last line is the cause.
        cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
        raise RaydentError(f"cannot start the server: {cause}") from None


def _delete_application(handle: DeploymentHandle | None) -> None:
    """Also stop the handle's router, whose background thread would call Ray after its shutdown."""
    from ray import serve
    from ray.exceptions import RayError
    from ray.serve.exceptions import RayServeException

    from raydent.serving.app import APP_NAME

    with suppress(RayError, RayServeException, TimeoutError):  # Serve may have failed to start.
        serve.delete(APP_NAME)
        if not serve.status().applications:
            serve.shutdown()  # Stops all routers, and the proxy, which holds the port on a cluster.
        elif handle is not None:
            handle.shutdown()


def check_address(host: str, port: int) -> None:
    """Raise `RaydentError` if `port` is unavailable, or `host` is public without an API key."""
    if get_api_key_hash() is None and not is_loopback(host):
        raise RaydentError(f"--host {host} accepts remote connections, so set {API_KEY_ENV_VAR}")
    try:
        address_family = socket.getaddrinfo(host, port)[0][0]
        socket.create_server((host, port), family=address_family).close()
    except OSError as error:
        cause = str(error.strerror).split(" (")[0]
        raise RaydentError(f"--host {host} --port {port}: {cause}") from None

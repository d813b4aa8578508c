"""The environment variables that Ray reads when it is imported or started."""

import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_LOOPBACK_INTERFACE = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}.get(
    sys.platform, "lo"
)

DRIVER_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Otherwise a thread that calls Ray after its shutdown starts another, with default settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Ray Train takes one report per poll, and by default polls every 2 s.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
}
SINGLE_NODE_VARIABLES = {
    # Despite its name, this is what keeps Ray off the LAN address on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_AUTH_MODE": "token",
}
# For a machine that is shared with other work. The user's own values take precedence.
SINGLE_NODE_DEFAULTS = {
    "RAY_worker_niceness": "0",  # At Ray's 15, any other process starves the workers.
    # By default an OpenMP thread spins for milliseconds, waiting for one that has no core.
    "GOMP_SPINCOUNT": "15000",
    "KMP_BLOCKTIME": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_health_check_failure_threshold": "30",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # At 5, Serve kills a proxy that starts slowly.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It prints a native stack trace on SIGTERM.
}


def select_auth_token() -> str:
    """Return the token for a new local Ray. Ray keeps the first that a process reads."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token
    # Private API: the caller may have run a Ray of its own, with the token in ~/.ray.
    if raylet := sys.modules.get("ray._raylet"):
        token = raylet.AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True)
    return token or secrets.token_hex(32)


def get_proxy_exclusions() -> dict[str, str]:
    """Return `no_proxy` and `NO_PROXY` with loopback added, so that Ray's requests stay local."""
    text = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    hosts = [host.strip() for host in text.split(",") if host.strip()]
    value = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, *_LOOPBACK_HOSTS]))
    return {"no_proxy": value, "NO_PROXY": value}


@contextmanager
def override_environment(values: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(previous)

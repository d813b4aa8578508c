"""Network address helpers."""

import ipaddress


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def format_address(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 `host` in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

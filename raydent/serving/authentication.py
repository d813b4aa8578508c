"""Access control: require the API key or, if none is configured, a loopback client."""

import hashlib
import hmac
import os
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from raydent.errors import RaydentError
from raydent.serving.addresses import is_loopback
from raydent.serving.protocol import API_KEY_ENV_VAR

_MIN_KEY_LENGTH = 16

# Without `auto_error`, because either header suffices and a server without a key needs neither.
_BEARER_SCHEME = HTTPBearer(scheme_name="key", auto_error=False)
_HEADER_SCHEME = APIKeyHeader(name="X-API-Key", auto_error=False)


async def _read_api_key(
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER_SCHEME)],
    header_key: Annotated[str | None, Depends(_HEADER_SCHEME)],
) -> str:
    return (bearer.credentials if bearer else header_key or "").strip()


# A route parameter that receives the client's API key, or "" if it sent none.
ClientApiKey = Annotated[str, Depends(_read_api_key)]


def get_api_key_hash() -> str | None:
    """Return the SHA-256 of RAYDENT_API_KEY, or None. Raises `RaydentError` for an invalid key."""
    key = os.environ.get(API_KEY_ENV_VAR)
    if key and not (len(key) >= _MIN_KEY_LENGTH and all("!" <= char <= "~" for char in key)):
        raise RaydentError(
            f"{API_KEY_ENV_VAR} must have {_MIN_KEY_LENGTH} or more ASCII characters and no spaces"
        )
    return _hash_key(key) if key else None


def authorize_request(request: Request, client_key: str, key_sha256: str | None) -> None:
    """Raise HTTP 401 unless `client_key` hashes to `key_sha256`.

    If `key_sha256` is None, raise HTTP 403 unless `request` is from loopback and same-origin.
    """
    if key_sha256 is None:
        _check_local_request(request)
    elif not hmac.compare_digest(_hash_key(client_key), key_sha256):
        message = "missing or invalid API key: send 'Authorization: Bearer KEY'"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _check_local_request(request: Request) -> None:
    """Runs per request, because a Serve config can bind any host without notifying this code.

    Host and Origin exclude cross-site scripts, which reach loopback through the user's browser.
    """
    host_header = request.headers.get("host", "localhost")
    try:
        hostname = urlsplit(f"//{host_header}").hostname
    except ValueError:
        hostname = None
    client_host = request.client.host if request.client else None
    is_same_origin = request.headers.get("origin", f"//{host_header}").endswith(f"//{host_header}")
    if not (is_loopback(client_host) and is_loopback(hostname) and is_same_origin):
        raise HTTPException(
            403, f"{API_KEY_ENV_VAR} is not set, so only requests from localhost are accepted"
        )


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()

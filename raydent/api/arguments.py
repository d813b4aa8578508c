"""Checks and conversions of the arguments that several functions share."""

import os
from numbers import Integral
from pathlib import Path

from raydent.errors import RaydentError
from raydent.teeth.fdi import FdiNumber

type PathArgument = str | os.PathLike[str]


def to_local_path(path: PathArgument) -> Path:
    """Return `path` as a `Path`. Raises `RaydentError` for an S3 URI, which `Path` would mangle."""
    local_path = Path(path)
    if local_path.parts[:1] == ("s3:",):
        raise RaydentError(
            f"s3://{Path(*local_path.parts[1:])}: this command needs a local directory"
        )
    return local_path


def to_optional_path(path: PathArgument | None) -> Path | None:
    """Like `to_local_path`, but return None for None."""
    return None if path is None else to_local_path(path)


def parse_tooth(tooth: int | str | None) -> FdiNumber | None:
    """Return the FDI number `tooth`, or None if it is not given. Raises `RaydentError`."""
    return None if tooth is None or tooth == "" else FdiNumber.from_text(tooth)


def require_integers(minimum: int, /, **options: int | None) -> None:
    """Raise `RaydentError` unless each of `options` is None or an integer of at least `minimum`."""
    for name, value in options.items():
        if value is not None and (not isinstance(value, Integral) or value < minimum):
            raise RaydentError(f"{name}={value!r} must be an integer of at least {minimum}")


def get_display_name(location: PathArgument) -> str:
    """Return a URI as it is, and a path's last component: reports are distributed."""
    text = os.fspath(location)
    return text if ":/" in text[2:] else Path(text).resolve().name

"""The data directory, and caches that are writable even if the installation and home are not."""

import atexit
import os
import shutil
import stat
import sys
import tempfile
from functools import cache
from pathlib import Path


def is_private_directory(path: Path) -> bool:
    """Return whether `path` is a directory, not a symlink, that only the current user can access.

    Windows has no mode bits. Its temporary directory is per user, so any directory passes there.
    """
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and (
        sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)
    )


def get_data_directory() -> Path:
    """Return the user's data directory, with the MLflow store: RAYDENT_HOME or ~/.raydent."""
    value = os.environ.get("RAYDENT_HOME")
    return Path(value).absolute() if value else _get_home_directory() / ".raydent"


def select_cache_directory() -> Path:
    """Return the directory for raydent's downloads. The caller creates it, with mode 0700."""
    directory = _get_xdg_directory("XDG_CACHE_HOME", ".cache") / "raydent"
    return (
        directory if is_writable_directory(directory) else _create_fallback_directory() / "raydent"
    )


def redirect_unwritable_caches() -> None:
    """Point numba, matplotlib and Triton to a temporary directory if their defaults are read-only.

    Variables that the user has set are kept. Child processes inherit the new ones.
    """
    user_cache = _get_xdg_directory("XDG_CACHE_HOME", ".cache")
    user_config = _get_xdg_directory("XDG_CONFIG_HOME", ".config")
    numba_defaults = [Path(__file__).with_name("__pycache__"), user_cache / "numba"]
    matplotlib_defaults = [user_cache / "matplotlib", user_config / "matplotlib"]
    is_default_writable = {
        "NUMBA_CACHE_DIR": any(map(is_writable_directory, numba_defaults)),
        "MPLCONFIGDIR": all(map(is_writable_directory, matplotlib_defaults)),
        "TRITON_HOME": is_writable_directory(_get_home_directory() / ".triton"),
    }
    for variable, is_writable in is_default_writable.items():
        if not is_writable and not os.environ.get(variable):
            os.environ[variable] = str(_create_fallback_directory() / variable.lower())
    if numba_config := sys.modules.get("numba.core.config"):
        numba_config.reload_config()  # numba read NUMBA_CACHE_DIR when it was imported.


def _get_home_directory() -> Path:
    """Unlike `Path.home`, return the relative path `~` for a user who has no home directory."""
    return Path(os.path.expanduser("~"))  # noqa: PTH111


def _get_xdg_directory(variable: str, default_name: str) -> Path:
    value = os.environ.get(variable)
    return Path(value).absolute() if value else _get_home_directory() / default_name


def is_writable_directory(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created, without creating it."""
    if not directory.is_absolute():
        return False
    existing = next(filter(os.path.exists, [directory, *directory.parents]), directory)
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


@cache
def _create_fallback_directory() -> Path:
    """Return a private temporary directory that persists between runs where that is safe."""
    user_suffix = "" if sys.platform == "win32" else f"-{os.geteuid()}"
    directory = Path(tempfile.gettempdir(), f"raydent-cache{user_suffix}")
    try:
        directory.mkdir(mode=0o700)
    except FileExistsError:
        # The name is predictable and numba's cache holds pickles, so a directory that another
        # user controls would let that user run code in this process.
        if not is_private_directory(directory):
            directory = Path(tempfile.mkdtemp(prefix="raydent-cache-"))
            atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory

"""File modes that keep an output no more readable than the files that it was derived from."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def compute_permission_mask(sources: Iterable[Path], output_directory: Path, group_id: int) -> int:
    """Return the permission bits that files derived from `sources` may have.

    A class of users (group or other) loses its bits unless it can read every source and traverse
    the directories above it. Directories that also contain `output_directory` protect both alike.
    `group_id` is the group that new files in `output_directory` get.
    """
    output_directory = output_directory.resolve()
    visited = {output_directory, *output_directory.parents}
    mask = 0o777
    for source in map(Path.resolve, sources):
        for path in (source, *source.parents):
            if path in visited:
                break
            visited.add(path)
            with suppress(OSError):  # A source that cannot be read contributes no data.
                mask &= _get_permitted_bits(path, group_id)
    return mask


def restrict_mode(path: Path, mask: int) -> None:
    """Clear the group and other permission bits of `path` that are not in `mask`."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if excess := mode & 0o077 & ~mask:
        with suppress(PermissionError):  # FAT and SMB mounts have one fixed mode for all files.
            path.chmod(mode & ~excess)


def create_directories(path: Path, mask: int) -> None:
    """Create `path` and its missing parents within `mask`. Existing directories keep their mode."""
    if not path.is_dir():
        create_directories(path.parent, mask)
        path.mkdir(mode=0o700 | mask, exist_ok=True)


def _get_permitted_bits(path: Path, group_id: int) -> int:
    status = path.stat()
    other_bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    group_bit = other_bit << 3 if status.st_gid == group_id else other_bit
    return (
        0o700 | 0o070 * bool(status.st_mode & group_bit) | 0o007 * bool(status.st_mode & other_bit)
    )

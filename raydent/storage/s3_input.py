"""Input files on S3. One listing describes them all, and they are read into memory, not to disk."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from raydent.errors import RaydentError
from raydent.storage.blob_store import Location, parse_s3_uri
from raydent.storage.s3 import ObjectVersion, S3BlobStore

_SIDECAR_SUFFIX = ".json"


@dataclass(frozen=True)
class S3File:
    """The object `key` as it was listed, with the read-only methods that it shares with `Path`."""

    bucket: str
    key: str
    version: ObjectVersion | None = field(default=None, compare=False)  # None if it is missing.
    sidecar: S3File | None = field(default=None, compare=False)  # STEM.json, if it exists.

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> S3Directory:
        """The object's prefix, without a listing."""
        return S3Directory(self.bucket, self.key.removesuffix(self.name), {})

    def is_file(self) -> bool:
        return self.version is not None

    def read_bytes(self) -> bytes:
        """Return the listed version's content.

        Raises `OSError` if this object cannot be read, and `StorageError` if S3 fails.
        """
        if self.version is None:
            raise FileNotFoundError(str(self))
        return S3BlobStore(self.bucket, "").read_version(self.key, self.version.etag)


@dataclass(frozen=True, eq=False)
class S3Directory:
    """The objects under `prefix`, which is empty or ends with a slash, by relative name."""

    bucket: str
    prefix: str
    versions: Mapping[str, ObjectVersion]

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".removesuffix("/")

    def __truediv__(self, name: str) -> S3File:
        sidecar_name = name.removesuffix(PurePosixPath(name).suffix) + _SIDECAR_SUFFIX
        has_sidecar = sidecar_name != name and sidecar_name in self.versions
        sidecar = self / sidecar_name if has_sidecar else None
        return S3File(self.bucket, self.prefix + name, self.versions.get(name), sidecar)

    def list_names(self, directory: PurePosixPath) -> list[str]:
        """Return the names of the objects and prefixes directly in the relative `directory`."""
        return sorted(self._names_by_directory.get(directory.parts, ()))

    @cached_property
    def _names_by_directory(self) -> dict[tuple[str, ...], set[str]]:
        names = defaultdict(set)
        for parts in (name.split("/") for name in self.versions):
            for depth, part in enumerate(parts):
                names[tuple(parts[:depth])].add(part)
        return names


def open_s3_input(uri: Location) -> S3File | S3Directory:
    """Return the object at `uri`, or else the objects below it. Raises `RaydentError`.

    A name that has a suffix and matches nothing is a missing file.
    """
    bucket, key = parse_s3_uri(uri)
    if not bucket:
        raise RaydentError(f"{uri}: expected s3://bucket/prefix")
    store = S3BlobStore(bucket, "")
    parent, name = key[: key.rfind("/") + 1], key.rpartition("/")[2]

    def list_directory(prefix: str, name_prefix: str = "") -> S3Directory:
        versions = store.list_versions(prefix + name_prefix, is_recursive=not name_prefix)
        return S3Directory(bucket, prefix, {k[len(prefix) :]: v for k, v in versions.items()})

    suffix = PurePosixPath(name).suffix
    file = list_directory(parent, name.removesuffix(suffix[1:])) / name if name else None
    if file and file.is_file():
        return file
    directory = list_directory(f"{key}/" if key else "")
    return file if file and suffix and not directory.versions else directory

"""A prefix in an S3 bucket. Credentials, region and endpoint come from the AWS configuration."""

import errno
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from raydent.errors import StorageError, format_error_cause

LOCK_NAME = ".raydent-lock"
MAX_KEY_BYTES = 1024
_CLIENT_LIFETIME_S = 300  # After this, a new store reads the AWS credentials file again.
_client_lock = threading.Lock()
# The errors of GetObject that concern one object, not the connection or the credentials.
_OBJECT_ERRORS = {
    "NoSuchKey": (errno.ENOENT, "no such object"),
    "PreconditionFailed": (errno.ESTALE, "it changed while the command was running"),
    "AccessDenied": (errno.EACCES, "access is denied"),
    "InvalidObjectState": (errno.EIO, "it is archived; restore it first"),
}


class ObjectVersion(NamedTuple):
    """An object in a listing. Its ETag changes with its content."""

    etag: str
    size: int  # In bytes.


@dataclass(frozen=True)
class S3BlobStore:
    """A `BlobStore` under the prefix `key` of `bucket`. A failed request raises `StorageError`."""

    bucket: str
    key: str  # Empty for the whole bucket.
    # Runs before every modification, and raises if this process has lost its lease.
    verify_lease: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return S3BlobStore, (self.bucket, self.key)  # A client cannot be pickled.

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    def get_sibling(self, name: str) -> S3BlobStore:
        """Return the store called `name` under the parent prefix."""
        return S3BlobStore(self.bucket, self.key.removesuffix(self.name) + name)

    def get_child(self, name: str) -> S3BlobStore:
        """Return the store under the prefix `name`, fenced by the same lease."""
        return replace(self, key=f"{self.key}/{name}")

    def find_names(self, pattern: str) -> list[str]:
        """Return the relative names that match the glob `pattern`."""
        names = self.list_versions(re.split(r"[*?[]", pattern)[0])
        return [name for name in names if PurePosixPath(name).full_match(pattern)]

    def is_occupied(self, name: str) -> bool:
        """Return whether the object `name` exists."""
        with self._use_client() as s3:
            key = self._get_object_arguments(name)["Key"]
            page = s3.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
        return any(item["Key"] == key for item in page.get("Contents", []))

    def compute_checksum(self, name: str) -> str | None:
        """Return the SHA-256 of `name`, or None if it does not exist."""
        checksum = hashlib.sha256()
        with self._use_client() as s3:
            try:
                for chunk in s3.get_object(**self._get_object_arguments(name))["Body"].iter_chunks(
                    2**20
                ):
                    checksum.update(chunk)
            except s3.exceptions.NoSuchKey:
                return None
        return checksum.hexdigest()

    def get_region_and_endpoint(self) -> tuple[str, str | None]:
        """Return the bucket's region, and the server's URL unless it is an AWS endpoint."""
        with self._use_client() as s3:
            region = s3.head_bucket(Bucket=self.bucket).get("BucketRegion") or s3.meta.region_name
            is_aws = re.fullmatch(r"https://s3[\w.-]*\.amazonaws\.com", s3.meta.endpoint_url)
            return region, None if is_aws else s3.meta.endpoint_url

    def list_etags(self) -> dict[str, str]:
        """Return each object's ETag by relative name. An ETag changes with the content."""
        return {name: version.etag for name, version in self.list_versions().items()}

    def list_versions(
        self, name_prefix: str = "", is_recursive: bool = True
    ) -> dict[str, ObjectVersion]:
        """Return the objects whose relative names start with `name_prefix`.

        Unless `is_recursive`, names with a slash after `name_prefix` are omitted.
        """
        objects = self._list_objects(name_prefix, is_recursive)
        return {name: item for name, item in objects.items() if name and not name.endswith("/")}

    def _list_objects(
        self, name_prefix: str = "", is_recursive: bool = True
    ) -> dict[str, ObjectVersion]:
        """Include the empty objects with which pyarrow marks directories."""
        root = self._get_object_arguments("")["Key"]
        options = {} if is_recursive else {"Delimiter": "/"}
        with self._use_client() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=root + name_prefix, **options
            )
            return {
                item["Key"][len(root) :]: ObjectVersion(item["ETag"], item["Size"])
                for page in pages
                for item in page.get("Contents", [])
            }

    def read_blob(self, name: str) -> bytes | None:
        """Return the content of `name`, or None if it does not exist."""
        return (self.read_with_version(name) or (None,))[0]

    def read_with_version(self, name: str) -> tuple[bytes, str] | None:
        """Return the content and ETag of `name`, or None if it does not exist."""
        with self._use_client() as s3:
            try:
                response = s3.get_object(**self._get_object_arguments(name))
            except s3.exceptions.NoSuchKey:
                return None
            return response["Body"].read(), response["ETag"]

    def read_version(self, name: str, etag: str) -> bytes:
        """Return the content of `name`. Raises `OSError` unless it is readable and has `etag`."""
        with self._use_client() as s3:
            try:
                response = s3.get_object(IfMatch=etag, **self._get_object_arguments(name))
            except s3.exceptions.ClientError as error:
                if cause := _OBJECT_ERRORS.get(error.response.get("Error", {}).get("Code")):
                    raise OSError(*cause) from None
                raise
            return response["Body"].read()

    def write_blob(self, name: str, content: bytes) -> None:
        """Create or replace the object `name`."""
        self.verify_lease()
        with self._use_client() as s3:
            s3.put_object(Body=content, **self._get_object_arguments(name))

    def append_to_blob(self, name: str, content: bytes) -> None:
        """Rewrite `name` with `content` appended. The caller holds the lock."""
        self.write_blob(name, (self.read_blob(name) or b"") + content)

    def move_blob(self, source: str, destination: str) -> None:
        """Copy an object within the bucket, then delete the original."""
        self.verify_lease()
        with self._use_client() as s3:
            s3.copy(self._get_object_arguments(source), **self._get_object_arguments(destination))
        self.remove_blob(source)

    def compare_and_swap(self, name: str, version: str | None, content: bytes) -> str | None:
        """Write `name` if its ETag is `version` (None: if absent). Return the new ETag, or None."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with self._use_client() as s3:
            try:
                return s3.put_object(Body=content, **self._get_object_arguments(name), **condition)[
                    "ETag"
                ]
            except s3.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (404, 409, 412):
                    return None
                raise

    def remove_blob(self, name: str) -> None:
        """Delete `name` if it exists."""
        self.verify_lease()
        with self._use_client() as s3:
            s3.delete_object(**self._get_object_arguments(name))

    def remove_all_blobs(self) -> None:
        """Delete every object except the lease, which its holder releases."""
        for name in sorted(self._list_objects().keys() - {LOCK_NAME}, reverse=True):
            self.remove_blob(name)

    def download_blob(self, name: str, destination: Path) -> None:
        """Download `name` to the file `destination`, creating its parent directories."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        with self._use_client() as s3:
            s3.download_file(Filename=str(destination), **self._get_object_arguments(name))

    def upload_blob(self, directory: Path, name: str) -> None:
        """Upload the file `directory / name` as the object `name`."""
        self.verify_lease()
        with self._use_client() as s3:
            s3.upload_file(Filename=str(directory / name), **self._get_object_arguments(name))

    def _get_object_arguments(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": f"{self.key}/{name}" if self.key else name}

    @cached_property
    def _client(self) -> Any:
        names = (name for name in os.environ if name.startswith("AWS_") or name == "HOME")
        settings = frozenset((name, os.environ[name]) for name in names)
        with _client_lock:
            return _create_client(settings, time.monotonic() // _CLIENT_LIFETIME_S)

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        """Yield the boto3 client, and convert its exceptions to `StorageError`."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield self._client
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise StorageError(f"{self}: {format_error_cause(error)}") from None


@lru_cache(maxsize=1)
def _create_client(settings: frozenset[tuple[str, str]], period: float) -> Any:
    """A client costs as much as 100 requests, so stores with the same arguments share one."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard"}, connect_timeout=10)
    return boto3.Session().client("s3", config=config)

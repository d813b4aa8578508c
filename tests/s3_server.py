"""Fixtures for a real S3 server on loopback: SeaweedFS, which .ci/seaweedfs installs."""

import json
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.system_tools import skip_missing_dependency, wait_until

SEAWEEDFS_BINARY = Path(__file__).parents[1] / ".cache/seaweedfs/bin/weed"
ACCESS_KEY_ID, SECRET_ACCESS_KEY, BUCKET = "raydent-test", "not-a-secret", "teeth"


def find_free_ports(count):
    """Return `count` distinct loopback ports that are currently unused."""
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    """The endpoint URL of a server that the module's tests share."""
    if not SEAWEEDFS_BINARY.exists():
        skip_missing_dependency(".ci/seaweedfs")
    with run_s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@contextmanager
def run_s3_server(directory):
    """Run SeaweedFS in `directory` with an empty `BUCKET`, and yield the endpoint URL."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}],
    }
    (directory / "users.json").write_text(
        json.dumps({"identities": [identity | {"actions": ["Admin"]}]})
    )
    services = ("s3", "master", "volume", "filer")
    names = [f"{service}.port{suffix}" for service in services for suffix in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    options = (
        "-dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=0"
        " -s3 -s3.config=users.json -s3.port.iceberg=0"
        " -s3.localSocket=s3.sock -filer.localSocket=filer.sock"
    )
    command = [
        SEAWEEDFS_BINARY,
        "server",
        *options.split(),
        *(f"-{k}={v}" for k, v in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY_ID,
        aws_secret_access_key=SECRET_ACCESS_KEY,
        config=Config(retries={"total_max_attempts": 1}),
    )

    def try_write_object():
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(2**16))

    with (directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
    try:
        wait_until(try_write_object, server)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def get_aws_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture
def s3(s3_endpoint, monkeypatch, tmp_path):
    """Return the URI of an empty prefix, and set the AWS environment variables for it."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    settings = get_aws_variables(s3_endpoint) | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"

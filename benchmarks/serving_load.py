"""The load generator of serving.py, and a launcher for its loopback servers."""

import asyncio
import itertools
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from urllib.request import ProxyHandler, build_opener

import aiohttp
import psutil
from measurement import measure_process_tree_mb

_FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=raydent-benchmark"}


@dataclass(frozen=True)
class RequestResult:
    """The outcome and timing of one request."""

    upload_index: int
    status: int  # 0 if the connection failed.
    change_json: str
    start_time: float
    end_time: float


@dataclass(frozen=True)
class Server:
    """A running server process."""

    url: str
    process: psutil.Process

    def measure_memory_mb(self) -> float:
        """Return the memory of the server's process tree."""
        return measure_process_tree_mb(self.process)


@contextmanager
def run_server(*arguments: object) -> Iterator[Server]:
    """Run `python ARGUMENTS --port PORT` until the block ends."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, *map(str, arguments), "--port", str(port)]
    # A shell's background job ignores SIGINT, and the server would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=restore_sigint) as process:
        try:
            while not _is_healthy(url):
                if process.poll() is not None:
                    raise SystemExit("the server did not start")
                time.sleep(0.3)
            yield Server(url, psutil.Process(process.pid))
        finally:
            process.send_signal(signal.SIGINT)


def encode_form(name: str, content: bytes) -> bytes:
    """Return a multipart body. Encoding in advance minimizes the load generator's CPU use."""
    part_header = f'Content-Disposition: form-data; name="scan"; filename="{name}"\r\n\r\n'
    return (
        b"--raydent-benchmark\r\n"
        + part_header.encode()
        + content
        + b"\r\n--raydent-benchmark--\r\n"
    )


def run_closed_loop(
    url: str, uploads: Sequence[bytes], client_count: int, seconds: float
) -> list[RequestResult]:
    """Each client sends its next upload as soon as it receives a response, for `seconds`."""
    upload_indices, deadline = itertools.cycle(range(len(uploads))), time.perf_counter() + seconds

    async def generate_load() -> list[RequestResult]:
        results = []

        async def run_client() -> None:
            while time.perf_counter() < deadline:
                results.append(await _post_upload(session, url, uploads, next(upload_indices)))

        async with _create_session() as session:
            await asyncio.gather(*(run_client() for _ in range(client_count)))
        return results

    return asyncio.run(generate_load())


def run_open_loop(
    url: str, uploads: Sequence[bytes], rate: float, seconds: float
) -> list[RequestResult]:
    """Send `rate` uploads per second for `seconds`, without waiting for responses."""

    async def generate_load() -> list[RequestResult]:
        start_time, tasks = time.perf_counter(), []
        async with _create_session() as session:
            for index in range(round(rate * seconds)):
                await asyncio.sleep(start_time + index / rate - time.perf_counter())
                tasks.append(
                    asyncio.create_task(_post_upload(session, url, uploads, index % len(uploads)))
                )
            return await asyncio.gather(*tasks)

    return asyncio.run(generate_load())


def _create_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def _post_upload(
    session: aiohttp.ClientSession, url: str, uploads: Sequence[bytes], index: int
) -> RequestResult:
    start_time, status, change_json = time.perf_counter(), 0, ""
    with suppress(aiohttp.ClientError, TimeoutError):
        request = session.post(
            f"{url}/translate?from=young&to=old", data=uploads[index], headers=_FORM_HEADERS
        )
        async with request as response:
            await response.read()
            status, change_json = response.status, response.headers.get("X-Measured-Change", "")
    return RequestResult(index, status, change_json, start_time, time.perf_counter())


def _is_healthy(url: str) -> bool:
    with suppress(OSError), build_opener(ProxyHandler({})).open(f"{url}/health"):
        return True
    return False

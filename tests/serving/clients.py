"""HTTP client helpers, and assertions on the responses."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle

import httpx
import numpy as np
import psutil

import raydent
from raydent.geometry.mesh_io import parse_scan, read_scan
from raydent.registry import resolve_model

load_cached_model = cache(raydent.load)


@cache
def compute_expected_vertices(model_path, scan, to="old", source=None):
    model = load_cached_model(model_path)
    aligned_scan = model.align_scan(read_scan(scan).surface)
    direction = model.resolve_direction(to, source)
    return model.translate_aligned_scans([aligned_scan], *direction)[0].vertices


def matches_expected(content, *request):
    """Compare within 1e-4 mm, because the batch size changes floating-point rounding."""
    vertices = parse_scan(content, "response.ply").surface.vertices
    return np.abs(vertices - compute_expected_vertices(*request)).max() < 1e-4


def assert_responses_match(responses, *model_paths):
    """Assert that all succeeded, each model was used, and each result matches its version."""
    paths_by_version = {resolve_model(str(path)).version: path for path in model_paths}
    assert {response.status_code for _, response in responses} == {200}
    assert {response.headers["x-model-version"] for _, response in responses} == set(
        paths_by_version
    )
    for scan, response in responses:
        assert matches_expected(
            response.content, paths_by_version[response.headers["x-model-version"]], scan
        )


def post_scan(client, scan, **options):
    files = {"scan": (scan.name, scan.read_bytes())}
    return client.post("/translate", params={"to": "old"} | options, files=files)


def download_result(page):
    """Click the upload page's Download link, and return the file's name and content."""
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def create_http_client(port, **options):
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, timeout=600, trust_env=False, **options)


def get_served_version(client):
    with suppress(httpx.TransportError):
        health = client.get("/health")
        return health.is_success and health.json()["model_version"]


def find_replicas(process, deployment):
    processes = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if f"ServeReplica:raydent:{deployment}" in " ".join(child.cmdline()):
                processes.append(child)
    return processes


@contextmanager
def generate_load(client, scans, client_count=3):
    """Send requests during the block. Yields a list that accumulates (scan, response) pairs."""
    responses, stop_event = [], threading.Event()

    def send_requests(start_index):
        for scan in cycle(scans[start_index:] + scans[:start_index]):
            responses.append((scan, post_scan(client, scan)))
            if stop_event.wait(0.02):
                return

    with ThreadPoolExecutor(client_count) as pool:
        senders = [pool.submit(send_requests, start_index) for start_index in range(client_count)]
        try:
            yield responses
        finally:
            stop_event.set()
        for sender in senders:
            sender.result()

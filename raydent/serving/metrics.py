"""Prometheus metrics. Replicas report to Ray, whose agent on each node exports them."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

import aiohttp
import ray
from fastapi import HTTPException
from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray.serve.metrics import Counter, Histogram

from raydent.serving.addresses import format_address

_EXPORTED_PREFIXES = ("ray_raydent_", "ray_serve_")


class RequestMetrics:
    """One ingress replica's request counter and latency histogram."""

    def __init__(self) -> None:
        self._request_counter = Counter(
            "raydent_requests",
            "Requests to /translate.",
            tag_keys=("status", "model_version"),  # type: ignore[arg-type]
        )
        self._duration_histogram = Histogram(
            "raydent_translation_seconds",
            "Time from the start of an upload to its response.",
            boundaries=[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
        )

    def record_request(self, status: int, version: str, duration_s: float) -> None:
        """Count one request by HTTP `status` and model `version`, and time it if it succeeded."""
        self._request_counter.inc(tags={"status": str(status), "model_version": version})
        if status == 200:
            self._duration_histogram.observe(duration_s)


async def scrape_cluster_metrics() -> bytes:
    """Return raydent's and Serve's metrics from all nodes. Raises HTTP 503 if none responds."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    # `trust_env=False` ignores `http_proxy`, which must not receive Ray's token.
    async with aiohttp.ClientSession(
        headers=build_ray_auth_headers(), timeout=aiohttp.ClientTimeout(5), trust_env=False
    ) as session:

        async def scrape_node(node: dict) -> str:
            address = format_address(node["NodeManagerAddress"], node["MetricsExportPort"])
            async with session.get(f"http://{address}/metrics", raise_for_status=True) as response:
                return await response.text()

        pages = await asyncio.gather(*map(scrape_node, nodes), return_exceptions=True)
    if not (texts := [page for page in pages if isinstance(page, str)]):
        raise HTTPException(503, "no node's metrics agent responded")
    return await asyncio.to_thread(merge_metrics, texts)


def build_ray_auth_headers() -> dict[str, str]:
    """Return the header with Ray's token, from the locations that Ray documents; {} if none."""
    token = os.environ.get("RAY_AUTH_TOKEN")
    token_path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    if not token and token_path.is_file():
        token = token_path.read_text()
    return {"Authorization": f"Bearer {token.strip()}"} if token else {}


def merge_metrics(pages: Iterable[str]) -> bytes:
    """Merge text-format `pages`. Prometheus requires each family once, with contiguous samples."""
    families = _MetricFamilyCollector()
    for page in pages:
        for family in text_string_to_metric_families(page):
            if family.name in families:
                families[family.name].samples += family.samples
            elif family.name.startswith(_EXPORTED_PREFIXES):
                families[family.name] = family
    return generate_latest(families)


class _MetricFamilyCollector(dict[str, Metric]):
    def collect(self) -> Iterable[Metric]:
        return self.values()

"""The ingress and the model deployments in one process, with direct calls instead of Ray."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
import ray
import uvicorn

from raydent.serving import deployments, ingress
from raydent.serving.app import MODEL_DEPLOYMENTS
from raydent.serving.settings import ServeSettings

FORM_HEADERS = {"content-type": "multipart/form-data; boundary=b"}
SCAN_PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="scan"; filename="a.ply"\r\n\r\n'


async def run_unbatched(deployment, batch_item):
    """Serve has one batching queue per process, which these deployments would share."""
    return deployment.run_batch([batch_item])[0]


@contextmanager
def stub_ray():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ray, "get_gpu_ids", list)
        monkeypatch.setattr(deployments.ModelDeployment, "_enqueue_request", run_unbatched)
        for module in (ingress, deployments):
            monkeypatch.setattr(module, "bind_grpc_to_node_address", lambda: None)
        yield


class FakeDeploymentHandle:
    """A `DeploymentHandle` that calls `deployment` directly."""

    def __init__(self, deployment):
        self._deployment = deployment

    def options(self, method_name, **_):
        return getattr(self, method_name)

    def __getattr__(self, method_name):
        return SimpleNamespace(remote=getattr(self._deployment, method_name))


def create_deployment_handles(model):
    return [
        FakeDeploymentHandle(deployment(str(model))) for deployment in MODEL_DEPLOYMENTS.values()
    ]


async def create_ingress(model, handles, **settings):
    settings = ServeSettings(**{"model": str(model), "watch_s": 0} | settings)
    replica = object.__new__(ingress.Ingress)
    await replica.__init__(settings, *handles)
    return replica


async def create_client(model, peer="127.0.0.1", deployment_model=None, **settings):
    replica = await create_ingress(
        model, create_deployment_handles(deployment_model or model), **settings
    )
    transport = httpx.ASGITransport(replica.__serve_build_asgi_app__(), client=(peer, 1))
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost:8000")
    client.ingress = replica
    return client


@contextmanager
def serve_in_thread(model, **settings):
    """Serve `model` on a loopback port, and yield the URL."""
    server = uvicorn.Server(uvicorn.Config(None, log_level="error", timeout_graceful_shutdown=1))

    async def run_server(listener):
        with listener:  # Closed on failure too, so that clients do not hang.
            replica = await create_ingress(model, create_deployment_handles(model), **settings)
            server.config.app = replica.__serve_build_asgi_app__()
            await server.serve([listener])

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(asyncio.run, run_server(listener))
        try:
            httpx.get(f"{url}health", timeout=300, trust_env=False).raise_for_status()
            yield url
        finally:
            server.should_exit = True
            future.result()

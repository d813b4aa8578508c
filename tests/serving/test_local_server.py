"""Start-up of `raydent serve`, with Ray stubbed."""

import signal
import socket
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError, GetTimeoutError

from raydent.cli.serve import run_serve
from raydent.errors import RaydentError
from raydent.serving import local_server
from tests.serving.clients import find_free_port


@pytest.mark.parametrize(
    ("options", "key", "message"),
    [
        ({"host": "0.0.0.0"}, "", "set RAYDENT_API_KEY"),
        ({}, "short", "16 or more"),
        ({"limit": ["bytes=1"]}, "", "--limit bytes: unknown key"),
        ({"limit": ["seconds=0"]}, "", "--limit seconds"),
        ({}, "", "is not a raydent model"),
    ],
)
def test_invalid_options_are_rejected_before_ray_starts(
    options, key, message, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAYDENT_API_KEY", key)
    with pytest.raises(RaydentError, match=message):
        run_serve(str(tmp_path), port=find_free_port(), **options)


def test_port_in_use_is_reported(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(RaydentError, match="use"),
    ):
        run_serve(str(tmp_path), port=listener.getsockname()[1])


@pytest.fixture
def fake_nodes(monkeypatch, caplog):
    """A cluster whose driver is on the CPU node `head`, beside a GPU worker."""
    nodes = [
        {"NodeID": "worker", "Resources": {"CPU": 8, "GPU": 1}},
        {"NodeID": "head", "Resources": {"CPU": 8}},
    ]
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    context = SimpleNamespace(get_node_id=lambda: "head")
    monkeypatch.setattr("ray.get_runtime_context", lambda: context)
    monkeypatch.setattr(local_server, "open_ray_session", nullcontext)
    monkeypatch.setattr(local_server, "is_on_cluster", lambda: False)
    caplog.set_level("INFO", "ray.serve")  # Restores the level, which start-up changes.
    return nodes


@pytest.mark.parametrize(
    ("head_gpu_count", "has_cuda", "expected_gpu_fraction"),
    [(0, True, 0), (1, False, 0), (1, True, 0.25)],
)
def test_replicas_request_only_a_usable_local_gpu(
    fake_nodes, monkeypatch, head_gpu_count, has_cuda, expected_gpu_fraction
):
    fake_nodes[1]["Resources"]["GPU"] = head_gpu_count
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_cuda)
    _, model_options = local_server.build_local_options()
    assert model_options["ray_actor_options"]["num_gpus"] == expected_gpu_fraction


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RuntimeError("Deploying failed:\nTraceback\nMemoryError: cause\n"), "MemoryError: cause"),
        (GetTimeoutError("Get timed out"), "Get timed out"),
        (ActorDiedError(), "The actor died"),
        (TimeoutError(), "TimeoutError"),
    ],
)
def test_startup_failure_is_one_line(fake_nodes, model_path, monkeypatch, error, cause):
    def raise_error(**_):
        raise error

    monkeypatch.setattr("ray.serve.start", raise_error)
    with pytest.raises(RaydentError, match=rf"\Acannot start the server: {cause}.*\Z"):
        run_serve(str(model_path), port=find_free_port())


def test_sigterm_during_startup_returns_normally(fake_nodes, model_path, monkeypatch):
    previous_handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("ray.serve.start", lambda **_: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr("ray.serve.run", lambda *_, **__: pytest.fail("start-up continued"))
    run_serve(str(model_path), port=find_free_port())
    assert signal.getsignal(signal.SIGTERM) == previous_handler

"""The transport of `Client`, against a scripted server on loopback."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import raydent
from tests.serving.clients import find_free_port

SUCCESS = (200, {}, json.dumps({"model_version": "molars/3"}))


@contextmanager
def run_scripted_server(*responses):
    """Yield the URL and the received requests. Each response is (status, headers, body)."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = responses[len(received)]
            received.append(
                (self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            )
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def test_busy_server_is_retried_as_it_directs(monkeypatch):
    monkeypatch.setattr("raydent.api.client.time.sleep", (delays_s := []).append)
    busy, restarting = (429, {}, "overloaded"), (503, {"Retry-After": "5"}, "")
    with run_scripted_server(busy, restarting, SUCCESS, busy, busy) as (url, _):
        client = raydent.Client(url)
        client.fetch_model_info()
        assert (delays_s, client.model_version) == ([1, 5], "molars/3")
        with pytest.raises(raydent.RaydentError, match="HTTP 429 after 2 attempts: overloaded"):
            raydent.Client(url, max_attempts=2).fetch_model_info()


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((401, {}, '{"detail": "invalid API key"}'), "HTTP 401: invalid API key"),
        ((307, {"Location": "/other"}, ""), "HTTP 307"),
        ((200, {}, "<html>"), "not from a raydent endpoint"),
    ],
)
def test_other_failures_raise_after_one_request(response, message):
    with run_scripted_server(response, SUCCESS) as (url, received):
        with pytest.raises(raydent.RaydentError, match=message):
            raydent.Client(url).fetch_model_info()
        assert len(received) == 1


def test_upload_has_the_key_but_no_file_name_and_bypasses_the_proxy(monkeypatch, tmp_path):
    (path := tmp_path / "Jane Doe.stl").write_bytes(b"content")
    with (
        run_scripted_server(SUCCESS) as (proxy_url, proxied),
        run_scripted_server((422, {}, '{"detail": "scan: is no tooth"}')) as (url, received),
    ):
        monkeypatch.setenv("http_proxy", proxy_url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(raydent.ScanError, match=r"Doe\.stl: is no tooth$"):
            raydent.Client(url, "secret").translate_file(path, "old")
    ((headers, body),) = received
    assert headers["Authorization"] == "Bearer secret"
    assert b"content" in body and b"Jane" not in body and not proxied


def test_silent_or_absent_server_raises_raydent_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = raydent.Client(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.1)
        with pytest.raises(raydent.RaydentError, match=r"no response within 0\.1 s"):
            client.fetch_model_info()
    with pytest.raises(raydent.RaydentError, match=r"request failed: .*refused$"):
        raydent.Client(f"http://127.0.0.1:{find_free_port()}").fetch_model_info()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["127.0.0.1:8000"], "must start with http"),
        (["http://user:secret@127.0.0.1"], "must not contain credentials"),
        (["http://127.0.0.1", "secret\n"], "api_key"),
    ],
)
def test_invalid_arguments_are_rejected_without_quoting_secrets(arguments, message):
    with pytest.raises(raydent.RaydentError, match=message) as raised:
        raydent.Client(*arguments)
    assert "secret" not in str(raised.value)


def test_client_imports_no_large_library():
    script = (
        "import sys, raydent; raydent.Client('http://127.0.0.1');"
        "print({'torch', 'ray', 'mlflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"

"""End-to-end tests of one `raydent serve` process. The last test stops it."""

import hashlib
import ipaddress
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from raydent.registry import resolve_model
from tests.report.test_viewer import capture_panels
from tests.serving.clients import (
    assert_responses_match,
    create_http_client,
    download_result,
    find_free_port,
    find_replicas,
    generate_load,
    get_served_version,
    matches_expected,
    post_scan,
)
from tests.system_tools import wait_until

MAX_PENDING = 6
API_KEY = hashlib.sha256(b"a test's key").hexdigest()
CLIENT_PATH = Path(__file__).parents[2] / "serve/client.py"
expect.set_options(timeout=300_000)


@pytest.fixture(scope="module")
def running_server(model_path):
    # A short path, because Ray creates Unix sockets in it.
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        home, port = Path(directory), find_free_port()
        (home / "current").symlink_to(model_path)
        limits = f"--limit pending={MAX_PENDING} --limit megabytes=2 --limit seconds=600"
        command = f"-m raydent serve current --port {port} --watch 0.3 {limits}".split()
        http_proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        environment = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        }
        environment["http_proxy"] = f"http://127.0.0.1:{http_proxy.getsockname()[1]}"
        environment["RAYDENT_API_KEY"] = API_KEY
        process = subprocess.Popen(
            [sys.executable, *command],
            cwd=home,
            env=environment | {"RAY_TMPDIR": directory, "LOKY_MAX_CPU_COUNT": "2"},
            stderr=stack.enter_context((home / "stderr.log").open("w")),
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        client = create_http_client(port, headers={"Authorization": f"Bearer {API_KEY}"})
        wait_until(lambda: "Serving at" in (home / "stderr.log").read_text(), process)
        yield SimpleNamespace(
            home=home,
            port=port,
            process=process,
            client=client,
            environment=environment,
            http_proxy=http_proxy,
        )


def switch_model(server, model_path):
    (server.home / "next").symlink_to(model_path)
    (server.home / "next").replace(server.home / "current")
    version = resolve_model(str(model_path)).version
    # Twenty consecutive requests reach every ingress replica.
    wait_until(
        lambda: all(get_served_version(server.client) == version for _ in range(20)), server.process
    )


@pytest.fixture
def server(running_server, model_path):
    switch_model(running_server, model_path)
    return running_server


def list_server_processes(server):
    process = psutil.Process(server.process.pid)
    return [process, *process.children(recursive=True)]


def test_valid_scans_succeed_among_invalid_ones(server, model_path, scans, tmp_path):
    (truncated_path := tmp_path / "cut.ply").write_bytes(scans[0].read_bytes()[:9999])
    uploads = [path for scan in scans for path in (scan, truncated_path)]
    with ThreadPoolExecutor(MAX_PENDING) as pool:
        responses = list(pool.map(lambda scan: post_scan(server.client, scan), uploads))
    assert [response.status_code for response in responses] == [200, 422] * len(scans)
    for scan, response in zip(scans, responses[::2], strict=True):
        assert matches_expected(response.content, model_path, scan)


def test_all_ports_are_bound_to_loopback(server):
    addresses = []
    for process in list_server_processes(server):
        with suppress(psutil.NoSuchProcess):
            addresses += [
                connection.laddr
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            ]
    assert server.port in [port for _, port in addresses] and len(addresses) > 10
    for host, port in addresses:
        assert ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback, (host, port)


def start_upload(server, content_length):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=600)
    connection.sendall(
        f"POST /translate?to=old HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {API_KEY}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n"
        f"Content-Length: {content_length}\r\n\r\n".encode()
    )
    return connection


def test_oversized_upload_is_rejected_before_its_body(server):
    with start_upload(server, 3_000_000) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_full_queue_returns_429_and_stays_healthy(server, scans):
    with generate_load(server.client, scans, client_count=3 * MAX_PENDING) as responses:

        def find_rejections():
            return [response for _, response in responses if response.status_code != 200]

        rejection = wait_until(find_rejections, server.process)[0]
        assert (rejection.status_code, rejection.headers["retry-after"]) == (429, "1")
        assert get_served_version(server.client)
    wait_until(
        lambda: all(post_scan(server.client, scan).is_success for scan in scans), server.process
    )


def test_stalled_uploads_do_not_starve_other_requests(server, scans):
    with ExitStack() as stack:
        for _ in range(3 * MAX_PENDING):  # More than the slots of both ingress replicas.
            stack.enter_context(start_upload(server, 2_000_000))
            assert post_scan(server.client, scans[0]).status_code == 200


def test_example_client_translates_scan(server, model_path, scans, tmp_path):
    url, output_path = f"http://127.0.0.1:{server.port}", tmp_path / "aged.ply"
    command = [
        sys.executable,
        CLIENT_PATH,
        scans[0],
        "--to",
        "old",
        "--out",
        output_path,
        "--url",
        url,
    ]
    assert b"volume_change_mm3" in subprocess.check_output(command, env=server.environment)
    assert matches_expected(output_path.read_bytes(), model_path, scans[0])


def test_openapi_describes_upload(server):
    route = server.client.get("/openapi.json").json()["paths"]["/translate"]["post"]
    assert [parameter["name"] for parameter in route["parameters"]] == [
        "to",
        "from",
        "tooth",
        "format",
        "outcome",
        "sample",
        "seed",
    ]
    assert "scan" in route["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]


@pytest.fixture
def open_page(server, browser):
    page, errors = browser.new_page(), []
    url = f"http://127.0.0.1:{server.port}/"
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: url in request.url or errors.append(request.url))

    def load_page():
        page.set_default_timeout(300_000)
        page.goto(url)
        page.get_by_label("API key").fill(API_KEY)
        page.get_by_role("button", name="Use key").click()
        expect(page.get_by_role("note").first).to_contain_text("simulated teeth")
        return page

    yield load_page
    page.close()
    assert errors == []


def test_page_renders_and_downloads_result(open_page, model_path, simulated, dataset):
    """test_page.py has the other cases, without Ray."""
    page = open_page()
    page.get_by_role("button", name="Try a sample tooth").click()
    expect(page.locator("dl")).to_contain_text("mm³")
    assert all((panel[..., 3] > 0).mean() > 0.15 for panel in capture_panels(page))
    page.locator("#to-domain").select_option("young")
    scan = simulated / "scans" / dataset.teeth[dataset.get_rows("train", "old")[0]].file
    page.locator("#files").set_input_files(scan)
    name, content = download_result(page)
    assert name == f"{scan.stem}-young.ply"
    assert matches_expected(content, model_path, scan, "young")


def wait_for_more_responses(server, responses):
    target_count = len(responses) + 20
    wait_until(lambda: len(responses) >= target_count, server.process)


def test_model_switch_under_load_keeps_responses_consistent(
    server, model_path, other_model_path, scans
):
    with generate_load(server.client, scans) as responses:
        wait_for_more_responses(server, responses)
        switch_model(server, other_model_path)
        wait_for_more_responses(server, responses)
    assert_responses_match(responses, model_path, other_model_path)


@pytest.mark.parametrize("deployment", ["Bridge", "Ingress"])
def test_replica_killed_under_load_is_replaced(server, model_path, scans, deployment):
    initial_replicas = find_replicas(server.process, deployment)
    with generate_load(server.client, scans) as responses:
        wait_for_more_responses(server, responses)
        initial_replicas[0].kill()
        wait_until(
            lambda: set(find_replicas(server.process, deployment)) - set(initial_replicas),
            server.process,
        )
        wait_for_more_responses(server, responses)
    # Calls to a model deployment are retried. A killed ingress loses its in-flight requests.
    failed_responses = [response for _, response in responses if not response.is_success]
    assert len(failed_responses) <= (3 if deployment == "Ingress" else 0)
    assert all(
        matches_expected(a.content, model_path, scan) for scan, a in responses if a.is_success
    )


def test_metrics_count_requests(server, scans):
    post_scan(server.client, scans[0])
    counter_pattern = re.compile(
        r'^ray_raydent_requests_total\{.*status="200".*\} [1-9]', re.MULTILINE
    )
    wait_until(lambda: counter_pattern.search(server.client.get("/metrics").text), server.process)
    assert "ray_serve_" in server.client.get("/metrics").text


def test_loopback_requests_bypass_http_proxy(server, scans):
    assert post_scan(server.client, scans[0]).is_success
    assert server.client.get("/metrics").is_success
    # A listening socket is readable once it has a pending connection.
    assert select.select([server.http_proxy], [], [], 0)[0] == []


def test_new_ingress_replica_serves_current_model_when_source_is_damaged(
    server, model_path, scans, tmp_path
):
    assert post_scan(server.client, scans[0]).is_success
    (server.home / "next").symlink_to(tmp_path)
    (server.home / "next").replace(server.home / "current")
    log_path = server.home / "stderr.log"
    wait_until(lambda: "Still serving model" in log_path.read_text(), server.process)
    killed_replicas = find_replicas(server.process, "Ingress")
    for replica in killed_replicas:
        replica.kill()
    wait_until(lambda: get_served_version(server.client), server.process)
    assert "cannot be loaded" in server.client.get("/model").json()["update_error"]
    assert matches_expected(post_scan(server.client, scans[0]).content, model_path, scans[0])


def test_sigint_drains_requests_and_leaves_no_process_or_upload(server, model_path, scans):
    body = b'--b\r\nContent-Disposition: form-data; name="scan"; filename="sim7-00000.ply"\r\n\r\n'
    body += scans[0].read_bytes() + b"\r\n--b--\r\n"
    processes = list_server_processes(server)
    with start_upload(server, len(body)) as connection:
        for scan in scans:  # Gives the proxy time to route the open upload to a replica.
            post_scan(server.client, scan)
        os.killpg(server.process.pid, signal.SIGINT)
        wait_until(lambda: "Stopping" in (server.home / "stderr.log").read_text(), server.process)
        connection.sendall(body)
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(600) == 0
    _, alive = psutil.wait_procs(processes[1:], timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in (server.home / "stderr.log").read_text()
    for path in filter(Path.is_file, server.home.rglob("*")):
        content = path.read_bytes()
        for sensitive_bytes in (b"sim7-0000", scans[0].read_bytes()[1000:1064], API_KEY.encode()):
            assert sensitive_bytes not in content, path

"""The HTTP routes, against the in-process application."""

import asyncio
import base64
import hashlib
import json
import logging
import tempfile
import threading
from functools import partial

import numpy as np
import pytest
import trimesh

from raydent.geometry.mesh_io import parse_scan
from raydent.model.file_translation import translate_files
from raydent.model.translation_jobs import TranslateOptions
from raydent.serving import deployments, ingress, metrics
from raydent.serving.model_snapshot import fetch_snapshot
from tests.data.test_jaws import encode_teeth3ds, simulate_arch, write_jaw
from tests.serving.clients import matches_expected, post_scan
from tests.serving.in_process import FORM_HEADERS, SCAN_PART_HEADER, create_client

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("without_ray")]
API_KEY = "0123456789abcdef"


async def test_translate_returns_file_or_measured_change(model_path, model, scans, tmp_path):
    client = await create_client(model_path)
    (row,), _ = translate_files(model, scans[:1], tmp_path, TranslateOptions("old"))
    file = await post_scan(client, scans[0])
    assert file.content == (tmp_path / scans[0].name).read_bytes()
    payload = (await post_scan(client, scans[0], format="json")).json()
    assert payload == json.loads(file.headers["x-measured-change"])
    assert {"file": scans[0].name} | payload["changes"][0] == row
    assert payload["model_version"] == file.headers["x-model-version"]
    assert "simulated" in payload["notices"][0] and "prognosis" in payload["notices"][1]
    view = (await post_scan(client, scans[0], format="view")).json()
    assert base64.b64decode(view["file_base64"]) == file.content
    assert (await post_scan(client, scans[0], **{"from": "old"})).content == scans[0].read_bytes()


async def test_labeled_jaw_matches_command_line_output(model_path, model, tmp_path):
    jaw = write_jaw(tmp_path / "jaw.obj", *simulate_arch())
    translate_files(model, [jaw], tmp_path / "out", TranslateOptions("old"))
    client = await create_client(model_path)
    files = {"scan": ("jaw.obj", jaw.read_bytes())}
    send_request = partial(client.post, "/translate", data={"to": "old", "tooth": "16"})
    assert "labels" in (await send_request(files=files)).json()["detail"]
    response = await send_request(
        files=files | {"labels": ("j.json", jaw.with_suffix(".json").read_bytes())}
    )
    assert response.content == (tmp_path / "out/jaw.obj").read_bytes() != jaw.read_bytes()
    changes = json.loads(response.headers["x-measured-change"])["changes"]
    assert [change["tooth"] for change in changes] == [16, 26]


async def test_concurrent_requests_keep_their_target_ages(age_model_path, scans):
    client = await create_client(age_model_path)
    ages = ["30", "55", "30", "80"]
    responses = await asyncio.gather(
        *(post_scan(client, scans[0], to=a, **{"from": 20}) for a in ages)
    )
    for age, response in zip(ages, responses, strict=True):
        assert matches_expected(response.content, age_model_path, scans[0], age, "20")
    assert not matches_expected(responses[0].content, age_model_path, scans[0], "80", "20")
    assert (
        "knows ages" in (await post_scan(client, scans[0], to=120, **{"from": 20})).json()["detail"]
    )


async def test_invalid_request_is_rejected_with_cause(model_path, scans):
    client = await create_client(model_path, limits={"vertices": 10_000, "megabytes": 1})
    valid_scan = scans[0].read_bytes()
    sphere = trimesh.creation.icosphere(3, radius=5).export(file_type="ply")
    for query, name, content, status, expected_text in [
        ("", "a.ply", valid_scan, 400, "to: Field required"),
        ("to=elderly", "a.ply", valid_scan, 400, "no domain"),
        ("to=old&to=young", "a.ply", valid_scan, 400, "twice"),
        ("to=old&teeth=16", "a.ply", valid_scan, 400, "teeth: unknown key"),
        ("to=old&tooth=99", "a.ply", valid_scan, 400, "FDI"),
        ("to=old&tooth=44", "a.ply", valid_scan, 400, "knows only"),
        ("to=old", "a.png", valid_scan, 422, "not a scan format"),
        ("to=old", "a.ply", valid_scan[:5000], 422, "scan: "),
        ("to=old", "a.ply", b"", 422, "empty"),
        ("to=old", "a.ply", sphere, 422, "scan: "),
        ("to=old", "a.xyz", b"1 2 3\n" * 10_001, 413, "10,001 vertices"),
        ("to=old", "a.ply", valid_scan * 6, 413, "over 1 MB"),
    ]:
        response = await client.post(f"/translate?{query}", files={"scan": (name, content)})
        assert (response.status_code, expected_text in response.json()["detail"]) == (
            status,
            True,
        ), response.text
    send_request = partial(client.post, "/translate?to=old")
    assert (await send_request(content=valid_scan)).status_code == 415
    assert (await send_request(files={"file": ("a.ply", valid_scan)})).status_code == 400
    assert (await send_request(content=b"?", headers=FORM_HEADERS)).status_code == 400


async def test_upload_is_limited_in_size_and_duration(model_path):
    sent_bytes = 0

    async def generate_infinite_body():
        nonlocal sent_bytes
        yield SCAN_PART_HEADER
        while True:
            sent_bytes += 100_000
            yield bytes(100_000)

    async def generate_stalled_body():
        yield SCAN_PART_HEADER
        await asyncio.Event().wait()

    for generate_body, limits, status in [
        (generate_infinite_body, {"megabytes": 1}, 413),
        (generate_stalled_body, {"seconds": 0.1}, 408),
    ]:
        client = await create_client(model_path, limits=limits | {"pending": 1})
        for _ in range(5):  # Each must release its slot and its bytes.
            response = await client.post(
                "/translate?to=old", content=generate_body(), headers=FORM_HEADERS
            )
            assert response.status_code == status
    assert sent_bytes == 5_000_000


async def test_hung_task_times_out_and_fails_health_check(model_path, scans, monkeypatch):
    client = await create_client(model_path, limits={"seconds": 1})
    await client.ingress.check_health()
    unblock_event = threading.Event()
    monkeypatch.setattr(ingress.preprocessing, "preprocess_upload", lambda *_: unblock_event.wait())
    try:
        while (await post_scan(client, scans[0])).status_code != 504:  # 408 on a very busy machine.
            pass
        assert (await client.get("/health")).is_success
        with pytest.raises(RuntimeError, match="time limit"):
            for _ in range(600):
                await asyncio.sleep(0.1)
                await client.ingress.check_health()
    finally:
        unblock_event.set()


async def test_upload_causes_no_file_access(model_path, scans, tmp_path, monkeypatch):
    client = await create_client(model_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))  # Spooling would fail.
    (secret := tmp_path / "secret.mtl").write_text("the secret")
    obj = trimesh.load_mesh(scans[0]).export(file_type="obj")
    content = f"mtllib {secret}\n{obj}{'# padding' * 150_000}\n"
    response = await client.post("/translate?to=old", files={"scan": ("../../é;.obj", content)})
    assert response.is_success and b"the secret" not in response.content
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%3B.obj"
    assert len(parse_scan(response.content, "a.obj").surface.faces)


async def test_internal_error_log_omits_upload(model_path, scans, monkeypatch, caplog):
    client = await create_client(model_path)
    monkeypatch.setattr(ingress.preprocessing, "parse_scan", lambda _, name, __: {}[name])
    monkeypatch.setattr(logging.getLogger("ray.serve"), "handlers", [caplog.handler])
    assert (await post_scan(client, scans[0])).status_code == 500
    assert "KeyError" in caplog.text and scans[0].stem not in caplog.text


async def test_server_without_key_accepts_only_local_requests(model_path, scans):
    client = await create_client(model_path, peer="192.0.2.1")
    assert (await post_scan(client, scans[0])).status_code == 403
    client = await create_client(model_path)
    for headers, status in [
        ({"origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "http://example.org"}, 403),
        ({"host": "example.org:8000"}, 403),
    ]:
        assert (await client.get("/model", headers=headers)).status_code == status


async def test_server_with_key_requires_it_from_local_clients(model_path, scans):
    client = await create_client(
        model_path, api_key_sha256=hashlib.sha256(API_KEY.encode()).hexdigest()
    )
    client.headers["authorization"] = f"Bearer {API_KEY}x"
    assert (await post_scan(client, scans[0])).status_code == 401
    for path in ["/model", "/sample.ply", "/metrics"]:
        assert (await client.get(path)).status_code == 401
    for path in ["/", "/health", "/openapi.json"]:
        assert (await client.get(path)).status_code == 200
    client.headers["authorization"] = f"Bearer {API_KEY}"
    assert (await post_scan(client, scans[0])).status_code == 200
    del client.headers["authorization"]
    for key, status in [(API_KEY, 200), (f"{API_KEY}x", 401), ("", 401)]:
        assert (await client.get("/model", headers={"x-api-key": key})).status_code == status


async def test_api_key_is_checked_before_body_is_read(model_path):
    client = await create_client(model_path, api_key_sha256="0" * 64)
    sent_chunks = []

    async def generate_body():
        sent_chunks.append(SCAN_PART_HEADER)
        yield SCAN_PART_HEADER

    response = await client.post("/translate?to=old", content=generate_body(), headers=FORM_HEADERS)
    assert (response.status_code, sent_chunks) == (401, [])


async def test_openapi_lists_both_optional_security_schemes(model_path):
    schema = (await (await create_client(model_path)).get("/openapi.json")).json()
    schemes = schema["components"]["securitySchemes"]
    assert schemes["key"] == {"type": "http", "scheme": "bearer"}
    assert schemes["APIKeyHeader"] == {"type": "apiKey", "in": "header", "name": "X-API-Key"}
    assert schema["paths"]["/translate"]["post"]["security"] == [
        {"key": []},
        {"APIKeyHeader": []},
        {},
    ]
    assert "security" not in schema["paths"]["/health"]["get"]


async def test_unusable_gpu_falls_back_to_cpu(model_path, scans, monkeypatch):
    monkeypatch.setattr("ray.get_gpu_ids", lambda: [0])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    response = await post_scan(await create_client(model_path), scans[0])
    assert matches_expected(response.content, model_path, scans[0])


async def test_deployments_receive_missing_model_from_ingress(
    model_path, other_model_path, scans, tmp_path
):
    for deployment_model in (other_model_path, tmp_path / "missing"):
        response = await post_scan(
            await create_client(model_path, deployment_model=deployment_model), scans[0]
        )
        assert matches_expected(response.content, model_path, scans[0])
        assert not matches_expected(response.content, other_model_path, scans[0])


async def test_invalid_request_does_not_fail_its_batch(model_path, model, scans):
    crown = model.align_scan(parse_scan(scans[0].read_bytes(), "a.ply").surface).crown
    arrays = deployments.stack_crowns([crown, crown])
    digest = fetch_snapshot(str(model_path)).digest
    requests = [
        deployments.InferenceRequest(digest, inputs)
        for inputs in [arrays, tuple(array[:, :9] for array in arrays)]
    ]
    batch = [(model, request) for request in [*requests, requests[0]]]
    output, error, repeated_output = deployments.EncoderDeployment(str(model_path)).run_batch(batch)
    assert isinstance(error, Exception) and len(output[0]) == 2
    assert np.array_equal(output, repeated_output)


def test_node_metrics_are_merged_by_family():
    page = '# TYPE ray_raydent_x gauge\nray_raydent_x{{node="{}"}} 1\n# TYPE other gauge\nother 1\n'
    merged = metrics.merge_metrics([page.format("a"), page.format("b")]).decode()
    assert merged.count("# TYPE") == 1 and merged.count("ray_raydent_x{") == 2


def test_ray_token_follows_documented_precedence(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    assert metrics.build_ray_auth_headers() == {}
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text("default\n")
    assert metrics.build_ray_auth_headers() == {"Authorization": "Bearer default"}
    (tmp_path / "token").write_text("file")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    assert metrics.build_ray_auth_headers() == {"Authorization": "Bearer file"}
    monkeypatch.setenv("RAY_AUTH_TOKEN", "variable")
    assert metrics.build_ray_auth_headers() == {"Authorization": "Bearer variable"}


@pytest.mark.parametrize(
    ("missing", "tooth", "translated", "rejection_reasons", "chosen_index"),
    [
        ((), "26", [16, 26], [], 1),
        ((), "1.6", [16, 26], [], 0),
        ((16,), "", [26], [], 0),
        ((16,), "16", [26], ["tooth 16 is not among the jaw's labels"], None),
    ],
)
async def test_response_identifies_selected_tooth(
    model_path, missing, tooth, translated, rejection_reasons, chosen_index
):
    mesh, labels = encode_teeth3ds(*simulate_arch(missing=missing))
    client = await create_client(model_path)
    response = await client.post(
        "/translate",
        data={"to": "old", "tooth": tooth, "format": "view"},
        files={"scan": ("jaw.obj", mesh), "labels": ("jaw.json", labels.encode())},
    )
    result = response.json()
    assert [change["tooth"] for change in result["changes"]] == translated
    assert (result["refused"], result["chosen_index"]) == (rejection_reasons, chosen_index)

"""Stalled uploads must not take slots or bytes from other requests."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from fastapi import HTTPException

from raydent.serving import admission_control
from raydent.serving.settings import RequestLimits
from tests.serving.clients import post_scan
from tests.serving.in_process import FORM_HEADERS, SCAN_PART_HEADER, create_client

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("without_ray")]


@pytest.fixture(autouse=True)
def shorten_stall_timeout(monkeypatch):
    monkeypatch.setattr(admission_control, "STALL_TIMEOUT_S", 0.3)


@pytest.fixture
async def start_upload():
    """Start an upload that sends `initial_bytes`, then `trickle_bytes` every 10 ms forever."""
    tasks = []

    async def start_request(client, announced_bytes, initial_bytes=0, trickle_bytes=0):
        is_sent = asyncio.Event()

        async def generate_body():
            yield SCAN_PART_HEADER + bytes(initial_bytes)
            is_sent.set()
            while True:
                await asyncio.sleep(0.01 if trickle_bytes else 3600)
                yield bytes(trickle_bytes)

        headers = FORM_HEADERS | {"content-length": str(announced_bytes)}
        request = client.post("/translate?to=old", content=generate_body(), headers=headers)
        tasks.append(asyncio.create_task(request))
        await asyncio.wait_for(is_sent.wait(), 30)
        return tasks[-1]

    yield start_request
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_announced_bytes_use_no_capacity(model_path, scans, start_upload):
    client = await create_client(model_path)
    uploads = [await start_upload(client, 128_000_000) for _ in range(12)]
    assert (await post_scan(client, scans[0])).status_code == 200
    assert not any(upload.done() for upload in uploads)


@pytest.mark.parametrize(
    ("limits", "upload_options"),
    [
        ({"pending": 4}, {}),
        ({"pending": 4}, {"trickle_bytes": 1}),
        ({"megabytes": 1}, {"initial_bytes": 990_000}),
        ({"megabytes": 1}, {"initial_bytes": 993_000, "trickle_bytes": 1}),
    ],
)
async def test_oldest_stalled_upload_is_evicted(
    model_path, scans, start_upload, limits, upload_options
):
    client = await create_client(model_path, limits=limits)
    oldest, *others = [await start_upload(client, 1_000_000, **upload_options) for _ in range(4)]
    assert (await post_scan(client, scans[0])).status_code == 200
    eviction = await oldest
    assert (eviction.status_code, eviction.headers["retry-after"]) == (408, "1")
    assert "stalled" in eviction.json()["detail"]
    assert not any(upload.done() for upload in others)


async def test_concurrent_requests_each_evict_one_upload(model_path, scans, start_upload):
    client = await create_client(model_path, limits={"pending": 3})
    uploads = [await start_upload(client, 1_000_000) for _ in range(3)]
    responses = await asyncio.gather(*(post_scan(client, scan) for scan in scans[:3]))
    assert [response.status_code for response in responses] == [200] * 3
    assert [(await upload).status_code for upload in uploads] == [408] * 3


async def test_progressing_upload_is_not_evicted(model_path, scans, start_upload, monkeypatch):
    monkeypatch.setattr(admission_control, "STALL_TIMEOUT_S", 30)
    client = await create_client(model_path, limits={"pending": 1})
    upload = await start_upload(client, 100_000_000, trickle_bytes=20_000)
    response = await post_scan(client, scans[0])
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert not upload.done()


async def test_completed_uploads_keep_their_bytes_until_released():
    controller = admission_control.AdmissionController(RequestLimits(megabytes=0.001))

    async def generate_body():
        yield bytes(1000)

    async def receive_upload(stack):
        slot = await stack.enter_async_context(controller.acquire_slot())
        async with controller.receive_body(slot, generate_body()) as chunks:
            return [len(chunk) async for chunk in chunks]

    for _ in range(2):
        async with AsyncExitStack() as stack:
            assert [await receive_upload(stack) for _ in range(4)] == [[1000]] * 4
            with pytest.raises(HTTPException, match="429"):
                await receive_upload(stack)

"""Intervals, samples and the source check on the endpoint, against the in-process application."""

import asyncio
import json

import pytest

import raydent
from raydent.model.file_translation import translate_files
from raydent.model.translation_jobs import TranslateOptions
from tests.serving.clients import post_scan
from tests.serving.in_process import create_client

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("without_ray", "mismatched_rows")]


@pytest.mark.parametrize(("source", "to"), [("young", "old"), ("old", "young")])
async def test_slow_and_fast_are_the_ends_of_one_interval(model_path, scans, source, to):
    client, options = await create_client(model_path), {"from": source, "to": to, "format": "view"}
    responses = await asyncio.gather(
        *(post_scan(client, scans[0], outcome=o, **options) for o in ("slow", "typical", "fast"))
    )
    results = [response.json() for response in responses]
    changes = [result["changes"][0] for result in results]
    (interval,) = {(change["volume_low_mm3"], change["volume_high_mm3"]) for change in changes}
    slow, typical, fast = (change["volume_change_mm3"] for change in changes)
    assert abs(slow) < abs(typical) < abs(fast)
    assert sorted([slow, fast]) == pytest.approx(interval, abs=0.05)
    assert len({result["viewer"]["scale"]["limitMm"] for result in results}) == 1


async def test_sample_equals_the_command_lines(model_path, model, scans, tmp_path):
    options = TranslateOptions("old", sample_count=2, seed=5)
    (row,), _ = translate_files(model, scans[:1], tmp_path, options)
    response = await post_scan(await create_client(model_path), scans[0], sample=2, seed=5)
    assert response.content == (tmp_path / f"{scans[0].stem}.sample-2.ply").read_bytes()
    (change,) = json.loads(response.headers["x-measured-change"])["changes"]
    assert change["volume_low_mm3"] == row["volume_low_mm3"]
    assert change["volume_change_mm3"] != row["volume_change_mm3"]


async def test_mismatch_is_rejected_without_from(model_path, scans, mismatched_rows):
    client = await create_client(model_path)
    mismatched_rows.add(0)
    response = await post_scan(client, scans[0])
    assert (response.status_code, response.json()["source_mismatch"]) == (422, True)
    assert "from=young" in response.json()["detail"]
    assert (await post_scan(client, scans[0], **{"from": "young"})).is_success


async def test_invalid_outcome_options_are_named(model_path, scans, single_outcome):
    client = await create_client(model_path)
    for options, expected_text in [
        ({"outcome": "fast"}, "outcome=fast needs a range of outcomes"),
        ({"sample": 1}, "retrain"),
        ({"outcome": "worst"}, "outcome: "),
        ({"sample": 0}, "sample: "),
        ({"sample": 1, "seed": -1}, "seed: "),
        ({"sample": 1, "outcome": "fast"}, "exclude each other"),
    ]:
        response = await post_scan(client, scans[0], **options)
        assert response.status_code == 400 and expected_text in response.json()["detail"]
    (change,) = (await post_scan(client, scans[0], format="json")).json()["changes"]
    assert change["volume_low_mm3"] is None and change["scanned_fraction"] > 0.9


async def test_extrapolated_age_has_a_notice(age_model_path, scans):
    client, age = await create_client(age_model_path), raydent.load(age_model_path).age_range[1] + 3
    response = await post_scan(client, scans[0], to=age, format="json", **{"from": 30})
    assert f"Age {age:g} is outside the training ages" in response.json()["notices"][-1]

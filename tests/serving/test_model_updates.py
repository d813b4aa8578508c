"""The watcher switches to a valid new model, and reports one that cannot be loaded."""

import asyncio
import shutil

import pytest

from raydent import register_model
from raydent.errors import RaydentError
from raydent.registry import resolve_model
from tests.serving.clients import matches_expected, post_scan
from tests.serving.in_process import create_client, create_deployment_handles, create_ingress

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("without_ray")]


async def wait_for_version(client, version):
    async with asyncio.timeout(300):
        while (await client.get("/health")).json()["model_version"] != version:
            await asyncio.sleep(0.05)


async def test_alias_change_switches_model(
    model_path, other_model_path, scans, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAYDENT_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    register_model(str(model_path), "molar", alias="champion")
    client = await create_client("models:/molar@champion", watch_s=0.05)
    assert (await post_scan(client, scans[0])).headers["x-model-version"] == "molar/1"
    register_model(str(other_model_path), "molar", alias="champion")
    await wait_for_version(client, "molar/2")
    assert matches_expected((await post_scan(client, scans[0])).content, other_model_path, scans[0])


async def wait_for_update_error(client):
    async with asyncio.timeout(60):
        while not (update_error := (await client.get("/model")).json()["update_error"]):
            await asyncio.sleep(0.05)
    return update_error


def truncate_weights(directory):
    (directory / "weights.safetensors").write_bytes(b"half a fi")


def delete_template(directory):
    (directory / "template.safetensors").unlink()


def truncate_metadata(directory):
    (directory / "model.json").write_text("{")


@pytest.mark.parametrize(
    "damage", [truncate_weights, delete_template, truncate_metadata, shutil.rmtree]
)
async def test_damaged_model_is_reported_and_not_served(
    model_path, other_model_path, scans, tmp_path, damage
):
    directory = shutil.copytree(model_path, tmp_path / "model")
    version = resolve_model(str(directory)).version
    client = await create_client(directory, watch_s=0.05)
    damage(directory)
    assert f"Still serving model {version}" in await wait_for_update_error(client)
    health = (await client.get("/health")).json()
    assert health == {"status": "ok", "model_version": version, "model_update": "failed"}
    assert matches_expected((await post_scan(client, scans[0])).content, model_path, scans[0])

    shutil.copytree(other_model_path, directory, dirs_exist_ok=True)
    await wait_for_version(client, resolve_model(str(other_model_path)).version)
    assert (await client.get("/model")).json()["update_error"] is None


async def test_half_replaced_model_is_not_served(model_path, other_model_path, scans, tmp_path):
    directory = shutil.copytree(model_path, tmp_path / "model")
    client = await create_client(directory, watch_s=0.05)
    shutil.copy(other_model_path / "weights.safetensors", directory)
    assert "weights.safetensors" in await wait_for_update_error(client)
    assert matches_expected((await post_scan(client, scans[0])).content, model_path, scans[0])


async def test_replica_started_during_damage_serves_current_model(model_path, tmp_path):
    directory = shutil.copytree(model_path, tmp_path / "model")
    handles = create_deployment_handles(directory)
    first_replica = await create_ingress(directory, handles)
    truncate_weights(directory)
    second_replica = await create_ingress(directory, handles)
    assert second_replica.loaded_model.snapshot == first_replica.loaded_model.snapshot
    assert "cannot be loaded" in await second_replica.get_update_error()
    with pytest.raises(RaydentError, match="is not a raydent model"):
        await create_ingress(tmp_path / "another source", handles)

import os

import pytest
import ray
import torch

from raydent import RaydentError
from raydent.distributed.launch import launch_training
from raydent.distributed.ray_runtime import open_ray_session
from raydent.distributed.resource_requests import find_coordinator
from raydent.storage import open_blob_store


@pytest.fixture(scope="module")
def two_core_ray():
    environment = dict(os.environ)
    with open_ray_session(num_cpus=2, num_gpus=0):
        yield
    os.environ.clear()
    os.environ.update(environment)


def test_worker_count_above_the_cluster_limit_is_rejected(two_core_ray, dataset, tmp_path):
    with pytest.raises(RaydentError, match="--workers=3 exceeds the cluster limit of 2 workers"):
        launch_training(print, dataset, open_blob_store(tmp_path), "run", 3, print)


def test_user_error_on_one_worker_stops_all_without_a_retry(two_core_ray, dataset, tmp_path):
    def raise_on_rank_one(runner, dataset):
        if runner.context.rank == 1:
            runner.cache.append_to_blob("attempts", b"x")
            raise RaydentError("a user error")
        runner.context.all_reduce_sum(torch.ones(1))

    with pytest.raises(RaydentError, match=r"^a user error$"):
        launch_training(raise_on_rank_one, dataset, open_blob_store(tmp_path), "run", 2, print)
    assert (tmp_path / "attempts").read_text() == "x"


def test_damaged_run_state_restarts_the_run(two_core_ray, dataset, tmp_path, capsys):
    open_blob_store(tmp_path).write_blob(
        "run/checkpoint_manager_snapshot.json", b'{"checkpoint_res'
    )
    launch_training(
        lambda runner, _: runner.cache.write_blob("result", b"1"),
        dataset,
        open_blob_store(tmp_path),
        "run",
        1,
        print,
    )
    assert "are damaged" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["result"]


def test_resumed_run_releases_the_reservation_of_its_killed_driver(two_core_ray, dataset, tmp_path):
    def copy_run_id(runner, _):
        runner.cache.write_blob("first_run_id", runner.cache.read_blob("run/run_id"))
        requester_id = f"train-{runner.cache.read_blob('first_run_id').decode()}"
        if not ray.get(find_coordinator().get_reserved_resources.remote(requester_id)):
            raise RaydentError(f"Ray has no reservation for {requester_id}")

    store = open_blob_store(tmp_path)
    launch_training(copy_run_id, dataset, store, "run", 1, print)
    # What `kill -9` leaves behind.
    store.write_blob("run/run_id", run_id := store.read_blob("first_run_id"))
    coordinator, requester_id = find_coordinator(), f"train-{run_id.decode()}"
    ray.get(coordinator.request_resources.remote(requester_id, [{"CPU": 2}], 3600))
    assert ray.get(coordinator.get_reserved_resources.remote(requester_id))
    launch_training(lambda *_: None, dataset, store, "run", 1, print)
    assert not ray.get(coordinator.get_reserved_resources.remote(requester_id))


def test_ray_client_address_is_rejected_with_an_alternative(cli, dataset, tmp_path):
    environment = os.environ | {"RAY_ADDRESS": "ray://127.0.0.1:10001"}
    result = cli("train", dataset.path, "--out", tmp_path / "model", env=environment)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "ray job submit" in line

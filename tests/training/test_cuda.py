"""Training steps on a real GPU."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from raydent.networks import batches
from raydent.storage import open_blob_store
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.stage_runner import StageRunner
from tests.training.initialized_stages import NETWORKS, initialize_network

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

CUDA_CONTEXT = DistributedContext(device=torch.device("cuda"))
STEP_COUNT = 6


def initialize_cuda_network(network, dataset, settings, store):
    runner = StageRunner(open_blob_store(store), CUDA_CONTEXT)
    objective, schedule = initialize_network(network, runner, dataset, settings)
    return objective, schedule.model_copy(update={"steps": 20, "validate_every": 100})


@pytest.fixture(scope="module", params=NETWORKS)
def stage(request, dataset, tiny_settings, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return initialize_cuda_network(request.param, dataset, tiny_settings, store)


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def collect_gradients(loop, step_count):
    """Run `step_count` steps, and return one row of gradients per step."""
    rows = []
    for _ in range(step_count):
        loop.run_step()
        rows.append(torch.cat([weight.grad.flatten() for weight in loop.weights]))
    return torch.stack(rows)


def freeze_weights(schedule):
    """Atomic additions vary in their last bits, and Adam would amplify that from step to step."""
    return schedule.model_copy(update={"learning_rate": 1e-30})


def assert_same_gradients(actual, expected):
    assert ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-4


@pytest.mark.parametrize("optimizer", ["adamw", "adamax"])
@pytest.mark.parametrize("use_graph", [False, True])
def test_step_does_not_synchronize(stage, use_graph, optimizer):
    objective, schedule = stage
    assert objective.is_capturable
    schedule = schedule.model_copy(update={"bf16": True, "optimiser": optimizer})
    loop = TrainingLoop(replace(objective, is_capturable=use_graph), schedule, 0, CUDA_CONTEXT)
    collect_gradients(loop, 2)  # The first step validates, and the second captures.
    with forbid_synchronization():
        gradients = collect_gradients(loop, 3)
    assert gradients.isfinite().all()


def test_graph_replays_match_eager_steps(stage):
    objective, schedule = stage
    eager, replayed = (
        collect_gradients(
            TrainingLoop(
                replace(objective, is_capturable=use_graph),
                freeze_weights(schedule),
                0,
                CUDA_CONTEXT,
            ),
            STEP_COUNT,
        )
        for use_graph in (False, True)
    )
    assert not torch.allclose(eager[-1], eager[-2])
    assert_same_gradients(replayed, eager)


def test_graph_reads_updated_weights_after_validation(stage):
    objective, schedule = stage
    schedule = schedule.model_copy(update={"validate_every": 2, "ema": 0.9})
    loop = TrainingLoop(objective, schedule, 0, CUDA_CONTEXT)
    collect_gradients(loop, STEP_COUNT)
    checkpoint = copy.deepcopy(loop.state_dict())
    expected = collect_gradients(loop, 1)
    resumed = TrainingLoop(replace(objective, is_capturable=False), schedule, 0, CUDA_CONTEXT)
    resumed.load_state_dict(checkpoint)
    assert_same_gradients(collect_gradients(resumed, 1), expected)


def test_non_resident_dataset_gives_same_gradients(dataset, tiny_settings, tmp_path, monkeypatch):
    gradients = []
    for fraction in (0.25, 0):
        monkeypatch.setattr(batches, "MAX_RESIDENT_FRACTION", fraction)
        objective, schedule = initialize_cuda_network("vfnet", dataset, tiny_settings, tmp_path)
        assert objective.is_capturable == bool(fraction)
        loop = TrainingLoop(objective, freeze_weights(schedule), 0, CUDA_CONTEXT)
        gradients.append(collect_gradients(loop, STEP_COUNT))
    assert_same_gradients(*gradients)

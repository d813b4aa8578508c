from dataclasses import replace

import pytest
import torch
from torch import nn

from raydent import RaydentError
from raydent.networks.objective import OptimizerUpdate, TrainingObjective, ValidationMetric
from raydent.networks.settings import TrainingSettings
from raydent.storage import open_blob_store
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.reporter import LocalReporter
from raydent.training.stage_runner import StageRunner, TrainingStage, load_stage

SCHEDULE = TrainingSettings(steps=30, batch=8, learning_rate=0.02, ema=0.9, validate_every=5)
STAGE = TrainingStage("line", SCHEDULE, seed=3, inputs="data", create_objective=None)


def create_objective():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))

    def compute_loss(rng, progress):
        inputs = rng.sample_normal(4)
        return (network(inputs)[:, 0] - inputs.sum(dim=1)).square().mean()

    return TrainingObjective(
        network,
        [OptimizerUpdate(network, compute_loss)],
        {"validation": ValidationMetric(network, compute_loss, 64)},
    )


def run_stage(directory, stage=STAGE, interrupt_step=None):
    """Return the trained weights and the progress events."""
    objective, events = create_objective(), []

    def record_event(event):
        events.append(event)
        if event.step == interrupt_step:
            raise KeyboardInterrupt

    cache = open_blob_store(directory)
    runner = StageRunner(
        cache, reporter=LocalReporter(record_event, cache), checkpoint_interval_s=0
    )
    runner.run_stage(replace(stage, create_objective=lambda *_: objective), objective.module)
    return objective.module.state_dict(), events


def get_losses_by_step(events):
    return {event.step: event.losses for event in events if event.losses}


@pytest.mark.parametrize("optimizer", ["adamw", "adamax"])
@pytest.mark.parametrize("interrupt_step", [10, 30])
def test_resumed_stage_matches_uninterrupted_stage(tmp_path, optimizer, interrupt_step):
    stage = replace(STAGE, schedule=SCHEDULE.model_copy(update={"optimiser": optimizer}))
    expected_weights, all_events = run_stage(tmp_path / "uninterrupted", stage)
    assert (
        get_losses_by_step(all_events)[30]["validation"]
        < get_losses_by_step(all_events)[5]["validation"]
    )
    with pytest.raises(KeyboardInterrupt):
        run_stage(tmp_path / "interrupted", stage, interrupt_step)
    resumed, resumed_events = run_stage(tmp_path / "interrupted", stage)
    assert resumed_events[0].step == interrupt_step
    assert get_losses_by_step(resumed_events) == {
        step: row for step, row in get_losses_by_step(all_events).items() if step > interrupt_step
    }
    torch.testing.assert_close(resumed, expected_weights, rtol=0, atol=0)


def test_finished_stage_is_loaded_from_cache(tmp_path):
    weights, _ = run_stage(tmp_path)
    new_weights, events = run_stage(tmp_path)
    assert not events
    torch.testing.assert_close(new_weights, weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    "change",
    [{"inputs": "other"}, {"seed": 4}, {"schedule": SCHEDULE.model_copy(update={"ema": 0.5})}],
)
def test_checkpoint_is_ignored_after_inputs_or_settings_change(tmp_path, change):
    with pytest.raises(KeyboardInterrupt):
        run_stage(tmp_path, interrupt_step=10)
    assert run_stage(tmp_path, replace(STAGE, **change))[1][0].step == 0


def flip_one_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damaged_state_is_retrained_with_a_notice(tmp_path):
    weights, _ = run_stage(tmp_path)
    for path in tmp_path.iterdir():
        flip_one_bit(path)
    new_weights, events = run_stage(tmp_path)
    assert [(event.step, "damaged" in event.notice) for event in events[:2]] == [(0, True)] * 2
    torch.testing.assert_close(new_weights, weights, rtol=0, atol=0)


def test_loading_damaged_weights_raises_instead_of_training(tmp_path):
    run_stage(tmp_path)
    flip_one_bit(tmp_path / STAGE.weights_name)
    with pytest.raises(RaydentError, match="weights of line are missing or damaged"):
        load_stage(open_blob_store(tmp_path), STAGE, create_objective().module)


def test_divergence_is_an_error_and_leaves_no_finished_stage(tmp_path):
    diverging_settings = SCHEDULE.model_copy(update={"learning_rate": 1e30})
    with pytest.raises(RaydentError, match="diverged"):
        run_stage(tmp_path, replace(STAGE, schedule=diverging_settings))
    assert not list(tmp_path.glob("*.done"))


def test_training_loop_rejects_batch_size_below_twice_world_size():
    with pytest.raises(RaydentError, match="batch of 8 is too small for 5 workers"):
        TrainingLoop(create_objective(), SCHEDULE, 0, DistributedContext(0, 5))

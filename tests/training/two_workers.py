"""One of two gloo workers: python -m tests.training.two_workers RANK DEVICE DATASET CONFIG DIR

For each network it runs the same steps with two workers and with one, and saves both results.
"""

import copy
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch import distributed

from raydent.data.dataset import Dataset
from raydent.storage import open_blob_store
from raydent.training.config import apply_overrides, load_settings
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.stage_runner import StageRunner
from tests.training.initialized_stages import NETWORKS, initialize_network

BATCH_SIZE = 7  # Odd, so that the shards differ in size.


def compare_steps(objective, settings, context):
    """Return the losses, gradients and buffers after two steps: on both workers, and on one."""
    metrics = {
        name: replace(metric, batch_size=BATCH_SIZE, batch_count=1)
        for name, metric in objective.validation_metrics.items()
    }
    objective, module = replace(objective, validation_metrics=metrics), objective.module
    # Adam moves a weight by the whole learning rate even where its gradient is only rounding.
    overrides = {"batch": BATCH_SIZE, "learning_rate": 1e-12, "validate_every": 2}
    initial_weights, results = copy.deepcopy(module.state_dict()), []
    for loop_context in (context, DistributedContext(device=context.device)):
        module.load_state_dict(initial_weights)
        loop = TrainingLoop(objective, settings.model_copy(update=overrides), 0, loop_context)
        loop.run_step()  # DDP reports an unused parameter only in the second step.
        losses = loop.run_step()
        gradients = [weight.grad for weight in module.parameters()]
        results.append(copy.deepcopy((losses, gradients, dict(module.named_buffers()))))
    return results


def main(rank, device, dataset, config, directory):
    torch.set_num_threads(1)
    rendezvous = Path(directory, "rendezvous").as_uri()
    distributed.init_process_group("gloo", rendezvous, rank=int(rank), world_size=2)
    runner = StageRunner(
        open_blob_store(directory), DistributedContext(int(rank), 2, torch.device(device))
    )
    # Exact matchings, because rounding decides which approximate one is found.
    settings = apply_overrides(
        load_settings("quick", Path(config)), {"logan": {"loss_tolerance": 1e-6}}
    )
    results = {
        network: compare_steps(
            *initialize_network(network, runner, Dataset(Path(dataset)), settings), runner.context
        )
        for network in NETWORKS
    }
    torch.save(results, Path(directory, f"{rank}.pt"))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

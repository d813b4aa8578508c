"""Time training, side by side with its baselines: python benchmarks/training.py --help

Run it on an otherwise idle machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from raydent.data.dataset import Dataset
from raydent.distributed.launch import launch_training
from raydent.storage import open_blob_store
from raydent.training.config import load_settings
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.recipe import build_stages, create_pipeline, train_model
from raydent.training.reporter import ProgressEvent
from raydent.training.stage_runner import StageRunner

LAYOUTS = [(1, 1), (2, 1), (1, 2)]  # Workers, and cores for each.


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_step_rates(runner: StageRunner, dataset: Dataset) -> None:
    """Report each preset's median autoencoder teeth per second, alternating between `LAYOUTS`."""
    context = runner.context
    for preset in ("quick", "full"):
        settings = load_settings(preset)
        stage, rates = build_stages(dataset, settings)[0], dict[str, list[float]]()
        objective = runner.initialize_stage(stage, create_pipeline(dataset, settings))
        schedule = stage.schedule.model_copy(update={"steps": 10**6, "validate_every": 10**6})
        for worker_count, thread_count in LAYOUTS * 3:
            context.broadcast_parameters(objective.module)  # The idle worker sleeps here.
            torch.set_num_threads(thread_count)
            if context.rank < worker_count:
                loop = TrainingLoop(
                    objective, schedule, 0, context if worker_count == 2 else DistributedContext()
                )
                loop.step = 1  # Step 0 validates.
                loop.run_step()
                step_count = loop.context.broadcast_object(
                    max(3, int(1.5 / measure_seconds(loop.run_step)))
                )
                seconds = sum(measure_seconds(loop.run_step) for _ in range(step_count))
                rate = step_count * schedule.batch / seconds
                rates.setdefault(f"{worker_count} x {thread_count}", []).append(rate)
        medians = {layout: statistics.median(values) for layout, values in rates.items()}
        runner.reporter.report_progress([ProgressEvent(preset, 1, 1, {"loss": 0, **medians})], None)


def measure_throughput(dataset: Dataset, scratch: Path) -> None:
    """Autoencoder teeth per second, by workers x cores each, at one global batch."""
    events: list[ProgressEvent] = []
    launch_training(measure_step_rates, dataset, open_blob_store(scratch), "run", 2, events.append)
    for event in events:
        rates = {layout: rate for layout, rate in event.losses.items() if layout != "loss"}
        cells = (f"{k}: {rate:.0f}/s ({rate / rates['1 x 1']:.2f}x)" for k, rate in rates.items())
        print(f"{event.stage:14}", *cells, sep="   ")


def measure_overhead(dataset: Dataset, scratch: Path) -> None:
    """A `quick` training with and without Ray."""
    job = partial(train_model, settings=load_settings("quick"))
    plain_s = measure_seconds(lambda: job(StageRunner(open_blob_store(scratch / "plain")), dataset))
    store = open_blob_store(scratch / "ray")
    ray_s = measure_seconds(
        lambda: launch_training(job, dataset, store, "run", None, lambda _: None)
    )
    print(f"without Ray {plain_s:.1f} s, with Ray {ray_s:.1f} s: {ray_s - plain_s:+.1f} s")


def measure_contention(dataset: Dataset, scratch: Path) -> None:
    """A sixth of the `train` command's steps on an idle machine, and beside two busy processes."""
    durations_s, config = [], scratch / "config.yaml"
    config.write_text("grid: {training: {steps: 250}}\nunet: {training: {steps: 500}}")
    for busy_count in (0, 2):
        command = [sys.executable, "-m", "raydent", "train", str(dataset.path), "--preset=quick"]
        command += ["--out", str(scratch / str(busy_count) / "model"), "--config", str(config)]
        with ExitStack() as stack:
            for _ in range(busy_count):
                process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(stack.enter_context(process).kill)
            durations_s.append(measure_seconds(partial(subprocess.run, command, check=True)))
    idle_s, busy_s = durations_s
    print(f"idle {idle_s:.0f} s, beside two busy processes {busy_s:.0f} s: {busy_s / idle_s:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for measure in (measure_throughput, measure_overhead, measure_contention):
        command_parser = commands.add_parser(
            measure.__name__.removeprefix("measure_"), help=measure.__doc__
        )
        command_parser.add_argument("dataset", type=Path)
        command_parser.set_defaults(measure=measure)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        options.measure(Dataset(options.dataset), Path(directory))

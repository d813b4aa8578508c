"""The function that each Ray Train worker runs."""

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import train
from ray.train.torch import get_device, prepare_model

from raydent.distributed.callbacks import EVENTS_KEY
from raydent.errors import RaydentError, format_error_cause
from raydent.training.checkpoint import CHECKPOINT_FILE
from raydent.training.process_group import DDP_OPTIONS, DistributedContext
from raydent.training.reporter import ProgressEvent
from raydent.training.stage_runner import StageRunner


class RayTrainReporter:
    """A `Reporter` on `ray.train.report` and `ray.train.get_checkpoint`."""

    def load_checkpoint(self) -> bytes | None:
        if (checkpoint := train.get_checkpoint()) is None:
            return None
        try:
            with checkpoint.filesystem.open_input_stream(
                f"{checkpoint.path}/{CHECKPOINT_FILE}"
            ) as stream:
                return stream.read()
        except FileNotFoundError:
            return None

    def report_progress(self, events: Sequence[ProgressEvent], checkpoint: bytes | None) -> None:
        metrics: dict[str, Any] = {"stage": events[-1].stage, "step": events[-1].step}
        for event in events:
            metrics |= event.losses
        ray_checkpoint = None
        if checkpoint:
            # Ray Train deletes the directory after the upload.
            ray_directory = ray.get_runtime_context().get_temp_dir()
            directory = tempfile.mkdtemp(prefix="raydent-", dir=ray_directory)
            Path(directory, CHECKPOINT_FILE).write_bytes(checkpoint)
            ray_checkpoint = train.Checkpoint.from_directory(directory)
        train.report(
            metrics | {EVENTS_KEY: list(map(asdict, events))},
            ray_checkpoint,
            checkpoint_upload_mode=train.CheckpointUploadMode.ASYNC,
        )


def run_worker(config: dict[str, Any]) -> None:
    """Run the pickled `config["job"]` on a `StageRunner` for this worker."""
    train_context = train.get_context()
    context = DistributedContext(
        train_context.get_world_rank(),
        train_context.get_world_size(),
        get_device(),
        partial(prepare_model, parallel_strategy_kwargs=DDP_OPTIONS),
    )
    runner = StageRunner(
        config["store"], context, RayTrainReporter(), config["checkpoint_interval_s"]
    )
    try:
        pickle.loads(config["job"])(runner)
    except RuntimeError, ray.exceptions.RayError:
        raise  # A lost peer, a device error or a Ray failure: Ray Train restarts the workers.
    except Exception as error:  # A retry cannot fix bad settings, a full disk or a bug.
        is_expected = isinstance(error, RaydentError | OSError)
        cause = f"training failed: {type(error).__name__}: {format_error_cause(error)}"
        config["queue"].put(error if is_expected else RaydentError(cause))

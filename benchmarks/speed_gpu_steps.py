"""Milliseconds per training step of each network of `full`, with and without CUDA graphs."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from measurement import measure_seconds
from speed_inputs import ensure_cohort
from torch import nn

from raydent.data.dataset import Dataset
from raydent.networks.objective import TrainingObjective
from raydent.networks.settings import TrainingSettings
from raydent.storage import open_blob_store
from raydent.training.config import apply_overrides, load_settings
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.recipe import train_classifier, train_model
from raydent.training.stage_runner import StageRunner, TrainingStage

TOOTH_COUNT = 200
STEP_COUNT = 5


class TimingRunner(StageRunner):
    """Times each stage instead of training it."""

    def run_stage(self, stage: TrainingStage, network: nn.Module) -> None:
        objective = self.initialize_stage(stage, network)
        torch.cuda.reset_peak_memory_stats()
        eager_ms = self._time_step_ms(replace(objective, is_capturable=False), stage.schedule)
        graph_ms = self._time_step_ms(objective, stage.schedule)
        print(
            f"{type(objective.module).__name__:16}{graph_ms:8.2f} ms; without graphs"
            f" {eager_ms:.2f} ms; {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
        )
        objective.module.eval()

    def _time_step_ms(self, objective: TrainingObjective, schedule: TrainingSettings) -> float:
        loop = TrainingLoop(objective, schedule, 0, self.context)

        def run_steps() -> None:
            for _ in range(STEP_COUNT):
                loop.run_step()
            torch.cuda.synchronize()

        return 1000 * measure_seconds(run_steps, 3) / STEP_COUNT


def time_gpu_steps(work_directory: Path) -> None:
    if not torch.cuda.is_available():
        print("There is no GPU, so training steps are not timed")
        return
    dataset, full = (
        Dataset(ensure_cohort(work_directory, TOOTH_COUNT) / "dataset"),
        load_settings("full"),
    )
    with tempfile.TemporaryDirectory() as store:
        runner = TimingRunner(
            open_blob_store(store), DistributedContext(device=torch.device("cuda"))
        )
        for overrides in (
            {},
            {"translator": "age"},
            {
                "vfnet": load_settings("paper").vfnet.model_dump(),
                "ddib": full.plain_ddib.model_dump(),
            },
            {"autoencoder": "logan", "translator": "cyclegan"},
        ):
            train_model(runner, dataset, apply_overrides(full, overrides))
        train_classifier(runner, dataset, full)

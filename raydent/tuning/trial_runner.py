"""Train a trial up to its next rung and score it. This module does not use Ray."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.model.model import Model
from raydent.model.pipeline import TranslationPipeline
from raydent.model.serialization import ModelMetadata
from raydent.tracking.tracker import MetricPoint, extract_metric_points
from raydent.training.loop import TrainingObjective
from raydent.training.recipe import build_stages, create_pipeline
from raydent.training.reporter import ProgressEvent, Reporter
from raydent.training.stage_runner import StageRunner, TrainingStage, get_loop_state
from raydent.training.validation_score import ValidationScorer, sum_score_terms_mm
from raydent.tuning.ranking import METRIC_DECIMALS
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_store import RungResult, TrialRecord, format_checkpoint_name
from raydent.tuning.trial_weights import format_weights_name


@dataclass(frozen=True)
class _RecordingReporter:
    """Forwards to `reporter`, and keeps the points of the loss curves."""

    reporter: Reporter
    points: list[MetricPoint] = field(default_factory=list)

    def load_checkpoint(self) -> bytes | None:
        return self.reporter.load_checkpoint()

    def report_progress(self, events: Sequence[ProgressEvent], checkpoint: bytes | None) -> None:
        self.points.extend(point for event in events for point in extract_metric_points(event))
        self.reporter.report_progress(events, checkpoint)


@dataclass(frozen=True)
class _StageResult:
    step_count: int
    step_cpu_s: float
    validation_loss: float | None


class TrialRunner:
    """Keeps a trial's initialized networks between rungs, since initialization takes seconds."""

    def __init__(self, dataset: Dataset, sweep_settings: SweepSettings) -> None:
        self._dataset, self._sweep_settings = dataset, sweep_settings
        self._scorer = ValidationScorer(dataset, version=sweep_settings.score_version)
        self._trial_number: int | None = None
        self._pipeline: TranslationPipeline
        self._objectives: dict[str, TrainingObjective] = {}  # By stage key.

    def run_trial_rung(
        self, runner: StageRunner, trial: TrialRecord, fraction: float | None = None
    ) -> RungResult:
        """Train `trial` to `fraction` of its steps, by default that of its next rung.

        The scored weights are written to `runner.cache`.
        At fraction 1 the weights are those that `train` gives. Raises `RaydentError` on divergence.
        """
        start_time, sweep_settings = time.process_time(), self._sweep_settings
        settings = sweep_settings.build_settings(trial.point)
        fraction = fraction or sweep_settings.asha.get_step_fraction(len(trial.rungs))
        if trial.number != self._trial_number or not trial.rungs:
            self._trial_number, self._objectives = trial.number, {}
            self._pipeline = create_pipeline(self._dataset, settings)
        runner = replace(runner, reporter=(recorder := _RecordingReporter(runner.reporter)))
        autoencoder_stage, translator_stage = build_stages(self._dataset, settings)
        stage_results, scores = list[_StageResult](), dict[str, float]()
        if sweep_settings.is_role_tuned("autoencoder"):
            stage_results.append(
                self._run_partial_stage(runner, autoencoder_stage, "autoencoder", fraction)
            )
            # Further autoencoder steps change the latents, so each rung has a new translator.
            translator_stage = replace(
                translator_stage, inputs=f"{translator_stage.key} {fraction}"
            )
            if trial.rungs:
                self._pipeline.translator = create_pipeline(self._dataset, settings).translator
        else:
            runner.run_stage(autoencoder_stage, self._pipeline)
        if sweep_settings.is_role_tuned("translator"):
            stage_results.append(
                self._run_partial_stage(runner, translator_stage, "translator", fraction)
            )
            model = Model(
                ModelMetadata(cohort=self._dataset.cohort, settings=settings), self._pipeline
            )
            scores |= self._scorer.score_translation_mm(
                self._scorer.build_displacement_function(model)
            )
        if sweep_settings.is_role_tuned("autoencoder"):
            autoencoder, device = self._pipeline.autoencoder, runner.context.device
            scores["reconstruction_mm"] = self._scorer.score_reconstruction_mm(autoencoder, device)
        if not math.isfinite(sum_score_terms_mm(scores)):
            raise RaydentError("training diverged: the translated teeth are not finite")
        validation_loss = stage_results[-1].validation_loss
        if validation_loss is None and sweep_settings.metric == "validation_loss":
            raise RaydentError("metric: validation_loss: the network reported no finite value")
        submodule = "" if sweep_settings.is_role_tuned("translator") else "autoencoder"
        runner.write_state(
            format_weights_name(trial.number, len(trial.rungs) + 1),
            {submodule: self._pipeline.get_submodule(submodule).state_dict()},
        )
        world_size = runner.context.world_size
        return RungResult(
            score_mm=round(sum_score_terms_mm(scores), METRIC_DECIMALS),
            parts=scores,
            curves=[point for point in recorder.points if math.isfinite(point[2])],
            steps=sum(result.step_count for result in stage_results),
            cpu_s=(time.process_time() - start_time) * world_size,
            when=time.time(),
            validation_loss=validation_loss,
            step_cpu_s=sum(result.step_cpu_s for result in stage_results) * world_size,
        )

    def _run_partial_stage(
        self, runner: StageRunner, stage: TrainingStage, role: str, fraction: float
    ) -> _StageResult:
        """Train `stage` up to `fraction` of its steps, and load its best weights so far."""
        assert self._trial_number is not None
        if stage.key not in self._objectives:
            self._objectives[stage.key] = runner.initialize_stage(stage, self._pipeline)
        state_name = format_checkpoint_name(self._trial_number, role)
        loop = runner.create_loop(stage, self._objectives[stage.key], runner.read_state(state_name))
        first_step, start_time = loop.step, time.process_time()
        runner.run_steps(stage, loop, fraction * stage.schedule.steps)
        step_cpu_s = time.process_time() - start_time
        # The next rung resumes from this state, so the validation below does not affect it.
        runner.write_state(state_name, get_loop_state(stage, loop))
        losses = loop.run_validation()
        total_loss = sum(losses.values()) if losses else math.nan
        loop.restore_best_weights()
        self._pipeline.get_submodule(stage.submodule).eval()
        return _StageResult(
            loop.step - first_step, step_cpu_s, total_loss if math.isfinite(total_loss) else None
        )

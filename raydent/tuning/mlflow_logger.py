"""Log a sweep's trial records to MLflow: one run per trial, nested under the sweep's run."""

from pathlib import Path
from typing import Any

from raydent.data.dataset import Dataset
from raydent.storage import Location
from raydent.tracking.model_logging import log_trained_model
from raydent.tracking.tracker import MlflowRun, MlflowWriteQueue, flatten_mapping, log_parameters
from raydent.training.validation_score import ValidationScore
from raydent.tuning.results import format_config_yaml
from raydent.tuning.sweep_directory import SweepMetadata
from raydent.tuning.trial_store import RungResult, TrialRecord

_RUN_STATUS_BY_STATE = {
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}


class SweepLogger:
    """Logging is idempotent, so resuming restores the records lost in a crash or an outage."""

    def __init__(
        self,
        write_queue: MlflowWriteQueue,
        metadata: SweepMetadata,
        name: str,
        identity_score_mm: float | None,
    ) -> None:
        self._write_queue, self._metadata = write_queue, metadata
        self._sweep_settings = sweep_settings = metadata.search
        self._identity_score_mm = identity_score_mm
        self._trial_runs: dict[int, MlflowRun] = {}
        self._logged_rung_counts: dict[int, int] = {}  # By trial number.
        # MLflow's params are immutable, and an extended sweep can have another best trial. So the
        # parent's params omit the tuned keys, whose best values `log_results` sets as tags.
        parameters = {
            key: value
            for key, value in flatten_mapping(sweep_settings.dump_active_settings()).items()
            if key not in sweep_settings.space and value is not None
        }
        self.parent_run = MlflowRun(
            write_queue, metadata.id, name, parameters | {"data_hash": metadata.data_hash}
        )

    def log_trial(self, trial: TrialRecord) -> None:
        """Log the state of `trial`, and its rungs that are not yet logged."""
        run = self.get_trial_run(trial)
        for index in range(self._logged_rung_counts.get(trial.number, 0), len(trial.rungs)):
            rung, budget = trial.rungs[index], self._sweep_settings.asha.reduction**index
            metrics = rung.metrics | self._get_validation_metrics(rung)
            points = [(name, budget, value) for name, value in metrics.items()]
            run.log_metrics(points + rung.curves, rung.when)
        self._logged_rung_counts[trial.number] = len(trial.rungs)
        run.set_tag("state", trial.state)
        if trial.state in _RUN_STATUS_BY_STATE:
            run.set_terminated(_RUN_STATUS_BY_STATE[trial.state])

    def mark_trials_killed(self, trials: list[TrialRecord]) -> None:
        """Set the status KILLED on the runs of those `trials` that are still running."""
        for trial in trials:
            if trial.state == "running":
                self.get_trial_run(trial).set_terminated("KILLED")

    def log_results(self, best_trial: TrialRecord, files: dict[str, bytes]) -> None:
        """Log `best_trial`'s metrics, ID and settings, and `files` by name, to the parent run."""
        last_rung = best_trial.rungs[-1]
        metrics = {f"best_{name}": value for name, value in last_rung.metrics.items()}
        self._log_parent_metrics(metrics, last_rung)
        self.parent_run.set_tag("best_trial_id", best_trial.id)
        settings = self._sweep_settings.build_settings(best_trial.point)
        values = flatten_mapping(settings.dump_active_settings())
        for key in self._sweep_settings.space:
            self.parent_run.set_tag(f"best.{key}", str(values.get(key, "unused")))
        for name, content in files.items():
            self.parent_run.log_file(name, content)

    def log_best_model(
        self, trial: TrialRecord, directory: Path, dataset: Dataset, dataset_location: Location
    ) -> ValidationScore | None:
        """Log the model in `directory` to the run of `trial`, and its score to the parent run.

        `log_trained_model` describes the other parameters and the result.
        """
        run, settings = self.get_trial_run(trial), self._sweep_settings.build_settings(trial.point)
        # After a sweep of the autoencoder, only this trial has a translator.
        parameters = settings.dump_active_settings()
        run.enqueue_run_write(lambda client, run_id: log_parameters(client, run_id, parameters))
        if score := log_trained_model(run, directory, dataset, dataset_location):
            self._log_parent_metrics(score.to_metrics(), trial.rungs[-1])
        return score

    def get_trial_run(self, trial: TrialRecord) -> MlflowRun:
        """Return the run of `trial`, creating it on the first call."""
        if trial.number not in self._trial_runs:
            settings = self._sweep_settings.build_settings(trial.point)
            parameters: dict[str, Any] = settings.dump_active_settings()
            if not self._sweep_settings.is_role_tuned("translator"):
                del parameters["translator"], parameters[settings.translator_block]
            run = self._trial_runs[trial.number] = MlflowRun(
                self._write_queue,
                f"{self._metadata.id} {trial.id}",
                f"trial {trial.id}",
                parameters | {"data_hash": self._metadata.data_hash},
                {"trial_id": trial.id},
                self.parent_run,
            )
            run.log_file("config.yaml", format_config_yaml(settings).encode())
        return self._trial_runs[trial.number]

    def _get_validation_metrics(self, rung: RungResult) -> dict[str, float]:
        """Return the translation score and its baseline under the names that `train` logs."""
        if rung.translation_score_mm is None or self._identity_score_mm is None:
            return {}
        return {
            "validation_score_mm": rung.translation_score_mm,
            "validation_baseline_mm": self._identity_score_mm,
        }

    def _log_parent_metrics(self, metrics: dict[str, float], best_rung: RungResult) -> None:
        """The step is the trial count, so that MLflow shows the values of an extended sweep."""
        points = [(name, len(self._trial_runs), value) for name, value in metrics.items()]
        self.parent_run.log_metrics(points, best_rung.when)

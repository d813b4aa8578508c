"""A sweep's results: the leaderboard, the plots, the best settings and the console summary."""

from dataclasses import dataclass
from typing import Any

import yaml
from rich.table import Table

from raydent.csv_export import format_csv
from raydent.model.settings import ModelSettings
from raydent.training.validation_score import ValidationScore
from raydent.tuning.figures import plot_parameter_scores, plot_sweep_progress
from raydent.tuning.ranking import METRIC_DECIMALS
from raydent.tuning.search_space import ParameterValue, SweepSettings
from raydent.tuning.trial_store import TrialRecord

RESULT_FILES = ("leaderboard.csv", "progress.png", "settings.png", "best.yaml")
_MAX_TABLE_TRIALS = 5


@dataclass(frozen=True)
class SweepResult:
    """The outcome of a sweep."""

    ranked_trials: list[TrialRecord]  # The best first.
    identity_score_mm: float | None  # The score of doing nothing. None unless trials translate.
    sweep_settings: SweepSettings
    best_model: str  # The directory or S3 URI of the best trial's model.
    pending_trial_count: int  # The trials that the same call would resume, retry or start.
    validation_score: ValidationScore | None = None  # Of `best_model`, once it is written.

    @property
    def best_trial(self) -> TrialRecord:
        """The trial whose model is in `best_model`."""
        return self.ranked_trials[0]

    @property
    def scored_trials(self) -> list[TrialRecord]:
        """The ranked trials that have a score and did not fail."""
        return [trial for trial in self.ranked_trials if trial.rungs and trial.state != "failed"]

    @property
    def is_no_better_than_identity(self) -> bool:
        """Whether the best model translates no better than doing nothing."""
        score = self.validation_score
        return score is not None and score.score_mm >= score.baseline_mm


def render_result_files(result: SweepResult, footnote: str = "") -> dict[str, bytes]:
    """Return the content of each of `RESULT_FILES`. `footnote` is drawn under each plot."""
    sweep_settings = result.sweep_settings
    return {
        "leaderboard.csv": format_csv(
            [_build_leaderboard_row(trial, result) for trial in result.ranked_trials]
        ).encode(),
        "progress.png": plot_sweep_progress(
            sweep_settings, result.scored_trials, result.identity_score_mm, footnote
        ),
        "settings.png": plot_parameter_scores(sweep_settings, result.scored_trials, footnote),
        "best.yaml": format_config_yaml(
            sweep_settings.build_settings(result.best_trial.point)
        ).encode(),
    }


def format_config_yaml(settings: ModelSettings) -> str:
    """Return the active `settings` as a `--config` file, on which no preset has an effect."""
    return yaml.safe_dump(settings.dump_active_settings(), sort_keys=False)


def format_trial_status(sweep_settings: SweepSettings, trial: TrialRecord) -> str:
    """Return one line with the failure of `trial`, or else its last value of the metric."""
    if trial.state == "failed":
        return f"Trial {trial.id} failed: {trial.failure}"
    metric, metrics = sweep_settings.metric, trial.rungs[-1].metrics
    values = ", ".join(
        f"{name} {metrics[name]:.5f}"
        for name in dict.fromkeys([metric, "validation_loss"])
        if name in metrics
    )
    step_fraction = sweep_settings.asha.get_step_fraction(len(trial.rungs) - 1)
    return f"Trial {trial.id}: {values} at {step_fraction:4.0%} of its steps, {trial.state}"


def build_leaderboard_table(result: SweepResult) -> Table:
    """Return a table of the best trials, one per column because parameter names are long."""
    best_trials = result.scored_trials[:_MAX_TABLE_TRIALS]
    table = Table("trial", *(trial.id for trial in best_trials), box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name in dict.fromkeys([result.sweep_settings.metric, "score_mm"]):
        table.add_row(name, *(f"{trial.rungs[-1].metrics[name]:.5f}" for trial in best_trials))
    table.add_row("state", *(trial.state for trial in best_trials))
    for key in result.sweep_settings.space:
        table.add_row(key, *(_format_parameter(trial.point[key]) for trial in best_trials))
    return table


def list_summary_lines(result: SweepResult) -> list[str]:
    """Return the lines that follow the table: the baseline, warnings and the best model."""
    lines, best_trial = [], result.best_trial
    if result.validation_score:
        lines.append(f"The best model's validation score is {result.validation_score}")
    if result.is_no_better_than_identity:
        lines.append(
            "No trial beat the identity baseline; the dataset may have too few training teeth"
        )
    elif best_trial.number == 0:
        lines.append("No trial beat the sweep's initial settings")
    if result.pending_trial_count:
        lines.append(
            f"{result.pending_trial_count} trial(s) failed or exceeded time_budget_s; "
            "repeat the command to run them"
        )
    step_fraction = result.sweep_settings.asha.get_step_fraction(len(best_trial.rungs) - 1)
    notice = f", after only {step_fraction:.0%} of its steps" if step_fraction < 1 else ""
    return [*lines, f"{result.best_model} is the model of trial {best_trial.id}{notice}"]


def _format_parameter(value: ParameterValue) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _build_leaderboard_row(trial: TrialRecord, result: SweepResult) -> dict[str, Any]:
    asha = result.sweep_settings.asha
    row: dict[str, Any] = {"trial_id": trial.id, "state": trial.state}
    for last_rung in trial.rungs[-1:]:
        scores = {"score_mm": last_rung.score_mm, **last_rung.parts}
        row |= {name: round(value, METRIC_DECIMALS) for name, value in scores.items()}
        row["share"] = round(asha.get_step_fraction(len(trial.rungs) - 1), 4)
        row["steps"] = sum(rung.steps for rung in trial.rungs)
        row["cpu_s"] = round(sum(rung.cpu_s for rung in trial.rungs), 1)
    row |= trial.point | {"failure": trial.failure}
    references = {
        "validation_loss": trial.rungs[-1].validation_loss if trial.rungs else None,
        "validation_baseline_mm": result.identity_score_mm,
    }
    return row | {
        name: round(value, METRIC_DECIMALS)
        for name, value in references.items()
        if value is not None
    }

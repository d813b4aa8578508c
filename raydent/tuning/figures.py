"""A sweep's plots, as PNG."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from raydent.report.figures import add_footnote
from raydent.report.png_export import export_png
from raydent.tuning.search_space import ParameterRange, SweepSettings
from raydent.tuning.trial_store import TrialRecord

_BEST_COLOR, _FINISHED_COLOR, _STOPPED_COLOR = "#c2410c", "#1d4ed8", "#9ca3af"


def plot_sweep_progress(
    sweep_settings: SweepSettings,
    ranked_trials: Sequence[TrialRecord],
    identity_score_mm: float | None,
    footnote: str,
) -> bytes:
    """Plot the scores of `ranked_trials` by rung and by trial number."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    metric = sweep_settings.metric
    rung_axes, trial_axes = figure.subplots(1, 2, sharey=True)
    step_fractions = [
        sweep_settings.asha.get_step_fraction(rung) for rung in range(sweep_settings.asha.rungs)
    ]
    for trial in reversed(ranked_trials):
        scores = [rung.metrics[metric] for rung in trial.rungs]
        rung_axes.plot(
            step_fractions[: len(scores)],
            scores,
            ".-",
            color=_get_trial_color(trial, ranked_trials),
            lw=1,
        )
    rung_axes.set(
        xscale="log",
        xticks=step_fractions,
        xlabel="Fraction of a trial's steps",
        ylabel=_format_metric_label(sweep_settings),
    )
    rung_axes.xaxis.set(major_formatter=PercentFormatter(1, 0), minor_locator=NullLocator())
    _scatter_scores(trial_axes, [trial.number for trial in ranked_trials], ranked_trials, metric)
    trial_axes.set(xlabel="Trial")
    trial_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if identity_score_mm:
        trial_axes.set_title(
            f"Doing nothing scores {identity_score_mm:.4f} mm", loc="right", size=9
        )
    add_footnote(figure, footnote)
    return _export_figure(figure, trial_axes, ranked_trials, metric)


def plot_parameter_scores(
    sweep_settings: SweepSettings, ranked_trials: Sequence[TrialRecord], footnote: str
) -> bytes:
    """Plot each trial's last score against each tuned parameter."""
    metric = sweep_settings.metric
    column_count = min(len(sweep_settings.space), 3)
    row_count = math.ceil(len(sweep_settings.space) / column_count)
    figure = Figure(
        figsize=(max(3.4 * column_count, 6), 2.6 * row_count + 0.5), layout="constrained"
    )
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for axes, (key, search_range) in zip(grid, sweep_settings.space.items(), strict=False):
        sampled_values = [trial.point[key] for trial in ranked_trials]
        if isinstance(search_range, ParameterRange):
            _scatter_scores(axes, [float(value) for value in sampled_values], ranked_trials, metric)
            if search_range.log and all(sampled_values):
                axes.set_xscale("log")
                ticks = LogLocator(
                    subs=(1, 3) if search_range.high < 300 * search_range.low else (1,)
                )
                axes.xaxis.set(major_locator=ticks, minor_locator=NullLocator())
                axes.xaxis.set_major_formatter("{x:g}")
        else:
            choices = sorted({*search_range, *sampled_values})
            indices = [choices.index(value) for value in sampled_values]
            _scatter_scores(axes, indices, ranked_trials, metric)
            axes.set_xticks(range(len(choices)), list(map(str, choices)))
            axes.set_xlim(-0.5, len(choices) - 0.5)
        axes.set_xlabel(key)
    for axes in grid[len(sweep_settings.space) :]:
        axes.remove()
    figure.supylabel(_format_metric_label(sweep_settings), size="medium")
    add_footnote(figure, footnote)
    return _export_figure(figure, grid[0], ranked_trials, metric)


def _format_metric_label(sweep_settings: SweepSettings) -> str:
    name = "Score, mm" if sweep_settings.metric == "score_mm" else sweep_settings.metric
    return f"{name} ({'lower' if sweep_settings.mode == 'min' else 'higher'} is better)"


def _get_trial_color(trial: TrialRecord, ranked_trials: Sequence[TrialRecord]) -> str:
    return (
        _BEST_COLOR
        if trial is ranked_trials[0]
        else _FINISHED_COLOR
        if trial.state == "finished"
        else _STOPPED_COLOR
    )


def _scatter_scores(
    axes: Axes, x_values: Sequence[float], ranked_trials: Sequence[TrialRecord], metric: str
) -> None:
    scores = [trial.rungs[-1].metrics[metric] for trial in ranked_trials]
    axes.scatter(
        x_values[::-1],
        scores[::-1],
        22,
        [_get_trial_color(trial, ranked_trials) for trial in reversed(ranked_trials)],
    )


def _export_figure(
    figure: Figure, axes: Axes, ranked_trials: Sequence[TrialRecord], metric: str
) -> bytes:
    scores = [rung.metrics[metric] for trial in ranked_trials for rung in trial.rungs]
    if np.max(scores) > 5 * np.min(scores) > 0:  # An outlier would compress the other scores.
        axes.set_yscale("log")
    else:
        axes.ticklabel_format(axis="y", useOffset=False)
    for color, label in (
        (_BEST_COLOR, "Best"),
        (_FINISHED_COLOR, "Finished"),
        (_STOPPED_COLOR, "Stopped early"),
    ):
        axes.plot([], [], "o", color=color, label=label)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return export_png(figure)

"""Order trials by a sweep's metric, for ASHA, Optuna and the leaderboard."""

import math
from collections.abc import Iterable

from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_store import RungResult, TrialRecord

METRIC_DECIMALS = 6  # Metrics are rounded, so that floating-point error does not decide a tie.


def compute_objective(sweep_settings: SweepSettings, rung: RungResult) -> float:
    """Return the number that ASHA and Optuna minimize: the metric, and then the validation loss.

    A bridge is its Gaussian baseline until its loss has fallen by a threshold, so early scores are
    often equal, and ASHA would stop no trial. The loss adds less than the metric's resolution.
    """
    loss = math.inf if rung.validation_loss is None else rung.validation_loss
    return _get_signed_metric(sweep_settings, rung) + math.atan(loss) / 4 / 10**METRIC_DECIMALS


def rank_trials(sweep_settings: SweepSettings, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    """Return `trials`, the best first.

    Finished and interrupted trials lead, by the metric alone: under a time budget, a good trial may
    outscore a poor one that finished. The others follow by descending rung count, and failed ones
    are last. Of finished trials with equal metrics, the earlier one is first.
    """

    def compute_sort_key(trial: TrialRecord) -> tuple[bool, float, int, float, int]:
        is_failed = trial.state == "failed"
        if not trial.rungs:
            return is_failed, math.inf, 0, 0, trial.number
        is_leading = trial.state in ("finished", "interrupted")
        return (
            is_failed,
            _get_signed_metric(sweep_settings, trial.rungs[-1]) if is_leading else math.inf,
            -len(trial.rungs),
            0 if trial.state == "finished" else compute_objective(sweep_settings, trial.rungs[-1]),
            trial.number,
        )

    return sorted(trials, key=compute_sort_key)


def _get_signed_metric(sweep_settings: SweepSettings, rung: RungResult) -> float:
    value = round(rung.metrics[sweep_settings.metric], METRIC_DECIMALS)
    return value if sweep_settings.mode == "min" else -value

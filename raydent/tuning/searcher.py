"""The Ray Tune searcher, which proposes each trial's parameters with Optuna."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial
from ray.tune.search import Searcher

from raydent.tuning.ranking import compute_objective
from raydent.tuning.search_space import (
    ParameterRange,
    ParameterValue,
    SweepSettings,
    TrialParameters,
    contains_value,
)
from raydent.tuning.trial_store import TrialRecord, TrialStore

_STARTUP_TRIAL_COUNT = 8
_MAX_PROPOSAL_ATTEMPTS = 20
# TPE ranks pruned trials by last step and then by score, so failed trials rank last.
_OPTUNA_STATES = {"finished": TrialState.COMPLETE, "running": TrialState.RUNNING}


class ResumableOptunaSearcher(Searcher):
    """Suggests `trial_numbers` in order: stored trials resume, and Optuna proposes new ones."""

    def __init__(
        self,
        sweep_settings: SweepSettings,
        trial_store: TrialStore,
        trial_numbers: list[int],
        initial_points: Sequence[TrialParameters],
    ) -> None:
        super().__init__(metric="objective", mode="min")
        self._initial_points = initial_points
        self._sweep_settings, self._trial_store = sweep_settings, trial_store
        self._trial_numbers = iter(trial_numbers)

    def suggest(self, trial_id: str) -> Any:
        """Record the next trial as running and return its config, or return `FINISHED`."""
        if (trial_number := next(self._trial_numbers, None)) is None:
            return Searcher.FINISHED
        trials = self._trial_store.trials
        if trial_number < len(trials):
            self._trial_store.update_trial(trial_number, state="running", failure="")
        else:
            parameters = propose_parameters(self._sweep_settings, trials, self._initial_points)
            self._trial_store.add_trial(parameters)
        return {"number": trial_number}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """No-op: `ResumableAshaScheduler` has recorded the result."""

    def save(self, checkpoint_path: str) -> None:
        """No-op: the trial store is always up to date."""


def propose_parameters(
    sweep_settings: SweepSettings,
    trials: Sequence[TrialRecord],
    initial_points: Sequence[TrialParameters] = (),
) -> TrialParameters:
    """Return the next trial's parameters: the initial settings, `initial_points`, then Optuna's.

    They depend only on the arguments, so a resumed sweep proposes the same as an uninterrupted one.
    """
    for point in (sweep_settings.initial_parameters, *initial_points):
        if all(point != trial.point for trial in trials):
            return point
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {
        key: _create_distribution(sweep_settings.space[key], initial_value)
        for key, initial_value in sweep_settings.initial_parameters.items()
    }
    seed = hash((sweep_settings.base.seed, len(trials))) % 2**32
    sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIAL_COUNT, seed=seed)
    study = optuna.create_study(sampler=sampler, direction="minimize")
    for trial in trials:
        # The initial settings' values may lie outside the space.
        params = {
            key: value
            for key, value in trial.point.items()
            if contains_value(sweep_settings.space[key], value)
        }
        scores = [compute_objective(sweep_settings, rung) for rung in trial.rungs]
        study.add_trial(
            create_trial(
                state=_OPTUNA_STATES.get(trial.state, TrialState.PRUNED),
                value=scores[-1] if trial.state == "finished" else None,
                intermediate_values=dict(enumerate(scores)),
                params=params,
                distributions={key: distributions[key] for key in params},
            )
        )
    for _ in range(_MAX_PROPOSAL_ATTEMPTS):  # A small discrete space yields duplicates.
        proposal = study.ask(distributions).params
        if all(proposal != trial.point for trial in trials):
            break
    return proposal


def _create_distribution(
    search_range: ParameterRange | list[ParameterValue], initial_value: ParameterValue
) -> BaseDistribution:
    if isinstance(search_range, list):
        return CategoricalDistribution(search_range)
    if isinstance(initial_value, int):
        return IntDistribution(
            int(search_range.low),
            int(search_range.high),
            search_range.log,
            int(search_range.step or 1),
        )
    return FloatDistribution(
        search_range.low, search_range.high, search_range.log, search_range.step
    )

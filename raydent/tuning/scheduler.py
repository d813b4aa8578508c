"""The ASHA scheduler, which restores its state from the trial store and records results there."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from raydent.tuning.ranking import compute_objective
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_store import RungResult, TrialStore


class ResumableAshaScheduler(ASHAScheduler):
    """ASHA keyed by trial number, because Tune's trial IDs change when a sweep resumes."""

    def __init__(self, sweep_settings: SweepSettings, trial_store: TrialStore) -> None:
        asha = sweep_settings.asha
        max_budget = asha.reduction ** (asha.rungs - 1)
        super().__init__("budget", "objective", "min", max_budget, 1, asha.reduction)
        self._sweep_settings, self._asha, self._trial_store = sweep_settings, asha, trial_store
        for trial in trial_store.trials:
            for rung_index, rung in enumerate(trial.rungs):
                self._compute_decision(trial.number, rung_index, rung)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Record the rung or the failure in `result`, and return CONTINUE or STOP."""
        trial_number = trial.config["number"]
        if result["failure"]:
            self._trial_store.update_trial(trial_number, state="failed", failure=result["failure"])
            return self.STOP
        rungs = [
            *self._trial_store.trials[trial_number].rungs,
            RungResult.model_validate_json(result["rung"]),
        ]
        decision = self._compute_decision(trial_number, len(rungs) - 1, rungs[-1])
        final_state = "finished" if len(rungs) == self._asha.rungs else "stopped"
        self._trial_store.update_trial(
            trial_number, rungs=rungs, state=final_state if decision == self.STOP else "running"
        )
        return decision

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Mark `trial` as failed, unless Tune will retry it."""
        if trial.status == trial.ERROR:  # Tune sets ERROR before this call only if it will retry.
            return
        cause = str(trial.get_error() or "its worker process died").strip().splitlines()[-1][:300]
        self._trial_store.update_trial(trial.config["number"], state="failed", failure=cause)

    def on_trial_add(self, *arguments: Any) -> None:
        """No-op: `_compute_decision` adds the trial by number."""

    def on_trial_complete(self, *arguments: Any) -> None:
        """No-op: `on_trial_result` has recorded the last result."""

    def on_trial_remove(self, *arguments: Any) -> None:
        """No-op: the trial's scores still count toward the rungs' cutoffs."""

    def _compute_decision(self, trial_number: int, rung_index: int, rung: RungResult) -> str:
        trial: Any = SimpleNamespace(trial_id=trial_number)
        controller: Any = None  # ASHA does not use it.
        super().on_trial_add(controller, trial)
        result = {
            "budget": self._asha.reduction**rung_index,
            "objective": compute_objective(self._sweep_settings, rung),
        }
        return super().on_trial_result(controller, trial, result)

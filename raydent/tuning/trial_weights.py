"""The weights with which trials were scored. They are kept while a trial can be the best."""

from collections.abc import Sequence

from raydent.storage.blob_store import Store
from raydent.tuning.ranking import rank_trials
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_store import TrialRecord, format_checkpoint_name


def format_weights_name(trial_number: int, rung_count: int) -> str:
    """Return the blob name of the weights of `trial_number` after `rung_count` rungs.

    The blob maps a submodule of the pipeline to its state: "autoencoder" if no translator was
    trained, or else "", the whole pipeline. Each rung has its own name, because a worker writes the
    weights before the driver records the score.
    """
    return format_checkpoint_name(trial_number, f"rung-{rung_count}.weights")


def prune_weights(
    store: Store, sweep_settings: SweepSettings, trials: Sequence[TrialRecord]
) -> None:
    """Delete all weights but the latest of the best terminated trial and of unterminated trials."""
    leaders = rank_trials(sweep_settings, (trial for trial in trials if trial.is_terminated))[:1]
    kept_names = {format_weights_name(trial.number, len(trial.rungs)) for trial in leaders} | {
        format_weights_name(trial.number, rung_count)
        for trial in trials
        if not trial.is_terminated
        for rung_count in (len(trial.rungs), len(trial.rungs) + 1)
    }
    for name in set(store.find_names("trial-*.weights")) - kept_names:
        store.remove_blob(name)

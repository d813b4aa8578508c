"""Trial records for the tests that need no training."""

from raydent.tuning.trial_store import RungResult, TrialRecord


def make_rung(score_mm, validation_loss=None):
    fields = {"parts": {}, "curves": [], "steps": 1, "cpu_s": 0, "when": 0}
    return RungResult(score_mm=score_mm, validation_loss=validation_loss, **fields)


def make_trial(number, state, *scores_mm, point=None):
    rungs = list(map(make_rung, scores_mm))
    return TrialRecord(number=number, point=point or {}, state=state, rungs=rungs)

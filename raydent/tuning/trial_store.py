"""The persistent record of a sweep's trials, which is sufficient to resume it after a crash.

Ray Tune's snapshots are periodic, so they would lose the latest trials and repeat them under new
IDs.
"""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import ValidationError

from raydent.errors import RaydentError
from raydent.records import StrictModel
from raydent.storage.blob_store import BlobStore
from raydent.training.validation_score import sum_score_terms_mm
from raydent.tuning.search_space import TrialParameters


class RungResult(StrictModel):
    """A trial's score at one rung, and the steps and CPU time since the previous rung."""

    score_mm: float
    parts: dict[str, float]  # The terms of `score_mm`.
    curves: list[tuple[str, int, float]]
    steps: int
    cpu_s: float
    when: float  # Unix time.
    # Of the last tuned network. None if it has none, or in a record that predates the field.
    validation_loss: float | None = None
    step_cpu_s: float = 0  # The part of `cpu_s` in training steps.

    @property
    def metrics(self) -> dict[str, float]:
        """The value of each metric that was measured, by name."""
        loss = {} if self.validation_loss is None else {"validation_loss": self.validation_loss}
        return {"score_mm": self.score_mm, **self.parts, **loss}

    @property
    def translation_score_mm(self) -> float | None:
        """The score without the reconstruction, as `train` logs it. None without a translator."""
        terms = {name: value for name, value in self.parts.items() if name != "reconstruction_mm"}
        return sum_score_terms_mm(terms) if terms else None


class TrialRecord(StrictModel):
    """The stored state of one trial. `point` has its parameters."""

    number: int
    point: TrialParameters
    # ASHA makes a trial "stopped", and the time budget "interrupted".
    state: Literal["running", "interrupted", "stopped", "finished", "failed"] = "running"
    rungs: list[RungResult] = []  # noqa: RUF012
    failure: str = ""

    @property
    def id(self) -> str:
        """The zero-padded trial number."""
        return f"{self.number:04d}"

    @property
    def is_terminated(self) -> bool:
        """Whether the trial will take no more steps, even if the sweep is resumed."""
        return self.state in ("stopped", "finished")


def read_trial(store: BlobStore, trial_number: int) -> TrialRecord | None:
    """Return the record of `trial_number`, or None. Raises `RaydentError` if it is invalid."""
    content = store.read_blob(name := _format_record_name(trial_number))
    try:
        return None if content is None else TrialRecord.model_validate_json(content)
    except ValidationError:
        raise RaydentError(f"{store}/{name}: is damaged; choose another --out") from None


def format_checkpoint_name(trial_number: int, suffix: str) -> str:
    """Return the blob name of `trial_number`'s file with `suffix`."""
    return f"trial-{trial_number:04d}.{suffix}"


def remove_checkpoints(store: BlobStore, trial_number: int) -> None:
    """Delete the state from which the training of `trial_number` resumes."""
    for suffix in ("autoencoder", "translator", "rung", "checkpoint"):
        store.remove_blob(format_checkpoint_name(trial_number, suffix))


class TrialStore:
    """A sweep's trial records. Each update is written to `store`, then passed to `on_update`."""

    def __init__(
        self,
        store: BlobStore,
        on_update: Callable[[TrialRecord], None] = lambda _: None,
        checkpoint_store: BlobStore | None = None,
    ) -> None:
        """Workers read a copy of each record from `checkpoint_store`, which defaults to `store`."""
        self._store, self._on_update = store, on_update
        self._checkpoint_store = checkpoint_store or store
        self.trials: list[TrialRecord] = []
        while trial := read_trial(store, len(self.trials)):
            self.trials.append(trial)

    def __reduce__(self) -> tuple[type, tuple[BlobStore]]:
        # Tune's snapshots pickle this object, and `on_update` is not picklable.
        return TrialStore, (self._store,)

    def add_trial(self, parameters: TrialParameters) -> None:
        """Append a running trial with `parameters`."""
        self.trials.append(TrialRecord(number=len(self.trials), point=parameters))
        self.update_trial(len(self.trials) - 1)

    def update_trial(self, trial_number: int, **changes: Any) -> None:
        """Store `changes` to a record's fields.

        A stopped or finished trial loses its checkpoints.
        """
        trial = self.trials[trial_number] = self.trials[trial_number].model_copy(update=changes)
        for store in dict.fromkeys([self._store, self._checkpoint_store]):
            store.write_blob(_format_record_name(trial_number), trial.model_dump_json().encode())
        if trial.is_terminated:
            remove_checkpoints(self._checkpoint_store, trial_number)
        self._on_update(trial)

    def list_pending_trials(self, trial_count: int) -> list[int]:
        """Return the numbers of the trials to resume, then new ones up to `trial_count`."""
        unfinished_numbers = [trial.number for trial in self.trials if not trial.is_terminated]
        return unfinished_numbers + list(range(len(self.trials), trial_count))


def _format_record_name(trial_number: int) -> str:
    return format_checkpoint_name(trial_number, "json")

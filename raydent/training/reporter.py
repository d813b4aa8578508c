"""The interface through which a training stage reports its progress and its checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from raydent.storage.blob_store import BlobStore


@dataclass(frozen=True)
class ProgressEvent:
    """The progress of `stage` after `step` of `steps` steps."""

    stage: str
    step: int
    steps: int
    losses: dict[str, float] = field(default_factory=dict)  # Empty except after a validation.
    notice: str = ""  # A line for the user.


class Reporter(Protocol):
    """Receives a stage's progress events, and stores its checkpoints."""

    def load_checkpoint(self) -> bytes | None:
        """Return the latest reported checkpoint, of any stage. Only rank 0 calls this."""

    def report_progress(self, events: Sequence[ProgressEvent], checkpoint: bytes | None) -> None:
        """Every worker calls this at the same steps. Only rank 0 passes a `checkpoint`."""


@dataclass(frozen=True)
class LocalReporter:
    """A `Reporter` for one process outside Ray Train. Without a `store` it keeps no checkpoint."""

    on_event: Callable[[ProgressEvent], None] = lambda event: None
    store: BlobStore | None = None
    checkpoint_name: str = "checkpoint"

    def load_checkpoint(self) -> bytes | None:
        return self.store.read_blob(self.checkpoint_name) if self.store else None

    def report_progress(self, events: Sequence[ProgressEvent], checkpoint: bytes | None) -> None:
        if self.store and checkpoint:
            self.store.write_blob(self.checkpoint_name, checkpoint)
        for event in events:
            self.on_event(event)

"""Run training stages: a finished one is loaded from the cache, and an interrupted one resumes."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

from torch import nn

from raydent.errors import RaydentError
from raydent.networks.objective import TrainingObjective
from raydent.networks.settings import TrainingSettings
from raydent.records import compute_digest
from raydent.storage.blob_store import BlobStore
from raydent.training.checkpoint import deserialize_state, serialize_state
from raydent.training.fine_tuning import start_from_pretrained
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.reporter import LocalReporter, ProgressEvent, Reporter
from raydent.training.thread_budget import adapt_thread_count

CHECKPOINT_INTERVAL_S = 10.0
REPORT_INTERVAL_S = 1.0


@dataclass(frozen=True)
class TrainingStage:
    """One step of a recipe. It holds no weights: those are in the network that it is run on."""

    name: str
    schedule: TrainingSettings
    seed: int
    inputs: str  # Everything else that the result depends on.
    # Initializes the network's weights from the data, and returns what to minimize.
    create_objective: Callable[[Any, StageRunner], TrainingObjective] = field(
        repr=False, compare=False
    )
    submodule: str = ""  # The part of the network that the stage trains; by default, all of it.
    # Loads pretrained weights into the initialized network. `inputs` identifies them.
    load_pretrained: Callable[[Any], None] | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> str:
        """A hash of all that the trained weights depend on."""
        return compute_digest(f"{version('raydent')} {self!r}")

    @property
    def weights_name(self) -> str:
        """The name of the trained weights in the cache."""
        return f"{self.key}.done"


def is_stage_cached(cache: BlobStore, stage: TrainingStage) -> bool:
    """Return whether `cache` holds intact trained weights of `stage`."""
    return deserialize_state(cache.read_blob(stage.weights_name)) is not None


def load_stage(cache: BlobStore, stage: TrainingStage, network: nn.Module) -> None:
    """Load the weights of a finished `stage`. Raises `RaydentError` unless they are intact."""
    if (weights := deserialize_state(cache.read_blob(stage.weights_name))) is None:
        raise RaydentError(
            f"{cache}/{stage.weights_name}: the trained weights of {stage.name} are missing or "
            "damaged; repeat the command to train that stage again"
        )
    network.get_submodule(stage.submodule).eval().load_state_dict(weights)


@dataclass(frozen=True)
class StageRunner:
    """Every worker of `context` calls the same methods in the same order."""

    cache: BlobStore  # Finished stages, by hash. Only rank 0 reads and writes it.
    context: DistributedContext = field(default_factory=DistributedContext)
    reporter: Reporter = field(default_factory=LocalReporter)
    checkpoint_interval_s: float = CHECKPOINT_INTERVAL_S
    event_prefix: str = ""  # Precedes the stage's name in progress events.

    def run_stage(self, stage: TrainingStage, network: nn.Module) -> None:
        """Give `network` the weights of `stage`, training them unless they are in the cache."""
        module = network.get_submodule(stage.submodule).to(self.context.device)
        content = self._read_on_rank_zero(lambda: self.cache.read_blob(stage.weights_name))
        if (weights := deserialize_state(content)) is not None:
            module.eval().load_state_dict(weights)
            return
        if content is not None:
            self._report_notice(
                stage, 0, f"The cached weights of {stage.name} are damaged; retraining"
            )
        load_weights = partial(stage.load_pretrained, network) if stage.load_pretrained else None
        loop = self.create_loop(stage, self.initialize_stage(stage, network), None, load_weights)
        self.run_steps(stage, loop)
        loop.restore_best_weights()
        self.write_state(stage.weights_name, module.state_dict())

    def initialize_stage(self, stage: TrainingStage, network: nn.Module) -> TrainingObjective:
        """Set the initial weights of `stage`, identically on all workers."""
        module = network.get_submodule(stage.submodule).to(self.context.device)
        objective = stage.create_objective(network, self)
        self.context.broadcast_parameters(module)
        return objective

    def create_loop(
        self,
        stage: TrainingStage,
        objective: TrainingObjective,
        state: Mapping[str, Any] | None = None,
        load_weights: Callable[[], None] | None = None,
    ) -> TrainingLoop:
        """Return a loop at the later of `state` and the last checkpoint, if they are `stage`'s.

        With neither, it starts from the pretrained weights that `load_weights` loads, if given.
        """
        loop = TrainingLoop(objective, stage.schedule, stage.seed, self.context)
        notice = (
            f"{stage.name}: {start_from_pretrained(loop, load_weights)}" if load_weights else ""
        )
        content = self._read_on_rank_zero(self.reporter.load_checkpoint)
        checkpoint = deserialize_state(content)
        if content and not checkpoint:
            notice = "The latest checkpoint is damaged; ignoring it"
        if states := [
            candidate
            for candidate in (state, checkpoint)
            if candidate and candidate["key"] == stage.key
        ]:
            loop.load_state_dict(max(states, key=lambda candidate: candidate["step"]))
            worker_count = self.context.world_size
            notice = f"Resuming {stage.name} from step {loop.step} on {worker_count} worker(s)"
        self._report_notice(stage, loop.step, notice)
        return loop

    def run_steps(
        self, stage: TrainingStage, loop: TrainingLoop, max_steps: float = math.inf
    ) -> None:
        """Advance `loop` to its end or to step `max_steps`, reporting about once a second.

        A report is a barrier, so rank 0's clock decides the step of the next one. Between reports
        the workers exchange only gradients, and a GPU is not synchronized.
        """
        checkpoint_time, step_count = time.monotonic(), 1
        report_interval_s = min(REPORT_INTERVAL_S, self.checkpoint_interval_s)
        with adapt_thread_count() as update_thread_count:
            while not loop.is_finished and loop.step < max_steps:
                update_thread_count()
                start_time, end_step = time.monotonic(), min(loop.step + step_count, max_steps)
                losses_by_step = {}
                while not loop.is_finished and loop.step < end_step:
                    if losses := loop.run_step():
                        losses_by_step[loop.step] = losses
                losses_by_step.setdefault(loop.step, {})
                now = time.monotonic()
                step_rate = step_count / max(now - start_time, 1e-3)
                step_count = self.context.broadcast_object(
                    max(1, int(step_rate * report_interval_s))
                )
                checkpoint = None
                if self.context.rank == 0 and now >= checkpoint_time + self.checkpoint_interval_s:
                    checkpoint, checkpoint_time = serialize_state(get_loop_state(stage, loop)), now
                total_steps = loop.step if loop.is_finished else stage.schedule.steps
                events = [
                    ProgressEvent(self.event_prefix + stage.name, step, total_steps, losses)
                    for step, losses in losses_by_step.items()
                ]
                self.reporter.report_progress(events, checkpoint)

    def write_state(self, name: str, state: Mapping[str, Any]) -> None:
        """Write `state` to the cache entry `name`. Only rank 0 writes."""
        if self.context.rank == 0:
            self.cache.write_blob(name, serialize_state(state))

    def read_state(self, name: str) -> dict[str, Any] | None:
        """Return the cache entry `name` on every worker, or None if it is missing or damaged."""
        return deserialize_state(self._read_on_rank_zero(lambda: self.cache.read_blob(name)))

    def _read_on_rank_zero(self, read_content: Callable[[], bytes | None]) -> bytes | None:
        return self.context.broadcast_object(read_content() if self.context.rank == 0 else None)

    def _report_notice(self, stage: TrainingStage, step: int, notice: str) -> None:
        event = ProgressEvent(
            self.event_prefix + stage.name, step, stage.schedule.steps, notice=notice
        )
        self.reporter.report_progress([event], None)


def get_loop_state(stage: TrainingStage, loop: TrainingLoop) -> dict[str, Any]:
    """Return the state from which `StageRunner.create_loop` resumes."""
    return loop.state_dict() | {"key": stage.key}

"""The Ray Train callback that passes progress and failures to the driver.

It runs in Ray Train's controller process, so it sends plain values through a queue.
"""

from collections.abc import Iterable
from typing import Any

from ray.train import UserCallback
from ray.util.metrics import Gauge
from ray.util.queue import Queue

EVENTS_KEY = "events"  # In reported metrics: the fields of each `ProgressEvent` since the last.


class ProgressCallback(UserCallback):
    """Puts a dict for each progress event, and a str for each failure, on `queue`."""

    def __init__(self, queue: Queue) -> None:
        self._queue: Any = queue
        self._gauge: Gauge | None = None

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        # A gauge cannot be pickled with a live handle, so the controller creates it.
        self._gauge = self._gauge or Gauge("raydent_training", tag_keys=("run", "stage", "metric"))
        for event in metrics[0][EVENTS_KEY]:
            tags = {"run": run_context.run_config.name, "stage": event["stage"]}
            for name, value in {"step": event["step"], **event["losses"]}.items():
                self._gauge.set(value, tags | {"metric": name})
            self._queue.actor.put_nowait.remote(event)  # `Queue.put` would block the controller.

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self._queue.actor.put_nowait.remote(describe_failures(worker_exceptions.values()))


def describe_failures(errors: Iterable[BaseException]) -> str:
    """Return one line for the root cause among the workers' `errors`."""
    errors = list(errors)
    if any(hasattr(error, "health_check_failure") for error in errors):
        return "a worker was killed or lost, for example because memory ran out"
    lines = [(str(error).strip() or repr(error)).splitlines()[-1][:300] for error in errors]
    # When one worker fails, the others report only that their collective was interrupted.
    return next(
        (line for line in lines if "gloo/transport" not in line), "the workers disconnected"
    )

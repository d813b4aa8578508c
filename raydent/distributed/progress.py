"""Show a training run's progress in the driver."""

import time

from rich.progress import Progress, TaskID

from raydent.progress import print_message
from raydent.training.reporter import ProgressEvent

_LOG_INTERVAL_S = 60


class ProgressDisplay:
    """One bar for each stage."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._log_time = time.monotonic()

    def show_event(self, event: ProgressEvent) -> None:
        if event.notice:
            print_message(event.notice)
        if event.stage not in self._tasks:
            self._tasks[event.stage] = self._bars.add_task(f"Training {event.stage}", note="")
        task = self._tasks[event.stage]
        self._bars.update(task, completed=event.step, total=event.steps)
        if event.losses:
            self._bars.update(task, note=f"loss {event.losses['loss']:.4g}")
        # A log file gets the bars only at the end.
        if (
            not self._bars.console.is_terminal
            and time.monotonic() > self._log_time + _LOG_INTERVAL_S
        ):
            print_message(f"Training {event.stage}: step {event.step} of {event.steps}")
            self._log_time = time.monotonic()

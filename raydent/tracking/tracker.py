"""Record runs in MLflow: in the user's data directory, or on the server at MLFLOW_TRACKING_URI."""

import hashlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from raydent.directories import get_data_directory
from raydent.progress import print_message
from raydent.tracking.mlflow_client import (
    ensure_experiment,
    format_mlflow_error,
    is_default_store_writable,
    open_client,
    upload_artifacts,
)
from raydent.training.reporter import ProgressEvent

if TYPE_CHECKING:
    from mlflow import MlflowClient

_RETRY_INTERVAL_S = 5

MetricPoint = tuple[str, int, float]  # Metric name, step and value.


def flatten_mapping(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `tree` under dotted keys that start with `prefix`."""
    flattened: dict[str, Any] = {}
    for key, value in tree.items():
        is_nested = isinstance(value, Mapping)
        flattened |= (
            flatten_mapping(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
        )
    return flattened


def log_parameters(client: MlflowClient, run_id: str, parameters: Mapping[str, Any]) -> None:
    """Log the leaves of `parameters` to the run `run_id`, under dotted keys."""
    from mlflow.entities import Param

    params = [Param(key, str(value)) for key, value in flatten_mapping(parameters).items()]
    client.log_batch(run_id, params=params)


def extract_metric_points(event: ProgressEvent) -> list[MetricPoint]:
    """Return the losses of `event` as points named `stage/loss_name`."""
    return [(f"{event.stage}/{name}", event.step, value) for name, value in event.losses.items()]


class MlflowWriteQueue:
    """Runs writes in order on a background thread, so that tracking never blocks training.

    While MLflow is unreachable, writes are retried. On exit, they get one final attempt. They go to
    the default store or, if that is read-only, to a store in `fallback_directory`.
    """

    def __init__(self, fallback_directory: Path) -> None:
        self._directory = None if is_default_store_writable() else fallback_directory
        self._writes: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._closing = threading.Event()
        self._has_warned = False
        self._thread = threading.Thread(target=self._process_writes, daemon=True)

    def __enter__(self) -> Self:
        if self._directory:
            print_message(
                f"{get_data_directory()} is not writable, so MLflow's files go to {self._directory}"
            )
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._writes.put(None)
        self._thread.join()

    @cached_property
    def client(self) -> MlflowClient:
        return open_client(self._directory)

    @cached_property
    def experiment_id(self) -> str:
        return ensure_experiment(self.client)

    def enqueue_write(self, write: Callable[[], object]) -> None:
        """Queue `write` without blocking. It is called again after a retryable failure."""
        self._writes.put(write)

    def _process_writes(self) -> None:
        while write := self._writes.get():
            while True:
                is_final_attempt = self._closing.is_set()
                if self._attempt_write(write):
                    break
                if is_final_attempt:
                    print_message(
                        "MLflow was still unreachable at exit, so its record is incomplete"
                    )
                    return
                self._closing.wait(_RETRY_INTERVAL_S)

    def _attempt_write(self, write: Callable[[], object]) -> bool:
        """Call `write` once. Return False if it needs a retry: HTTP 429, 5xx or no status code."""
        try:
            write()
        except Exception as error:
            if not self._has_warned:
                print_message(
                    f"MLflow cannot record this run, which continues: {format_mlflow_error(error)}"
                )
            self._has_warned = True
            status = getattr(error, "get_http_status_code", lambda: 500)()
            return status < 500 and status != 429
        return True


class MlflowRun:
    """The run identified by `key`, created unless MLflow has it. All writes are queued.

    Without `reopen_finished`, a FINISHED run with that key is left unchanged and a new one starts.
    """

    def __init__(
        self,
        write_queue: MlflowWriteQueue,
        key: str,
        name: str,
        parameters: Mapping[str, Any],
        tags: Mapping[str, str] | None = None,
        parent: MlflowRun | None = None,
        reopen_finished: bool = True,
    ) -> None:
        self.run_id: str | None = None  # Set by the queue's thread, once MLflow has the run.
        self._reopen_finished = reopen_finished
        self._write_queue, self._name, self._parent = write_queue, name, parent
        self.key = hashlib.sha256(key.encode()).hexdigest()[:32]
        self._tags = {"raydent_key": self.key, "raydent_version": version("raydent")}
        self._tags |= tags or {}
        self.enqueue_run_write(lambda client, run_id: log_parameters(client, run_id, parameters))

    def log_event(self, event: ProgressEvent) -> None:
        """Log the losses of `event` with the current time."""
        self.log_metrics(extract_metric_points(event), time.time())

    def log_metrics(self, points: Iterable[MetricPoint], timestamp_s: float) -> None:
        """Log `points` at Unix time `timestamp_s`. MLflow ignores a repeat with the same time."""

        def write(client: MlflowClient) -> None:
            from mlflow.entities import Metric

            metrics = [
                Metric(name, value, int(1000 * timestamp_s), step)
                for name, step, value in point_list
            ]
            client.log_batch(self._run_id, metrics=metrics)

        if point_list := list(points):
            self._enqueue_write(write)

    def log_file(self, name: str, content: bytes) -> None:
        """Log `content` as the artifact `name`."""

        def write(client: MlflowClient) -> None:
            artifact_uri = client.get_run(self._run_id).info.artifact_uri
            with tempfile.TemporaryDirectory(prefix="raydent-") as directory:
                Path(directory, name).write_bytes(content)
                upload_artifacts(client, Path(directory), artifact_uri)

        self._enqueue_write(write)

    def set_tag(self, name: str, value: str) -> None:
        """Set the run's tag `name` to `value`."""
        self._enqueue_write(lambda client: client.set_tag(self._run_id, name, value))

    def set_terminated(self, status: str) -> None:
        """End the run with `status`: "FINISHED", "FAILED" or "KILLED"."""
        self._enqueue_write(lambda client: client.set_terminated(self._run_id, status))

    def enqueue_run_write(self, write: Callable[[MlflowClient, str], object]) -> None:
        """Queue `write(client, run_id)`. It must be idempotent, because it may be retried."""
        self._enqueue_write(lambda client: write(client, self._run_id))

    @contextmanager
    def track_status(self) -> Iterator[Self]:
        """End the run on exit: KILLED on Ctrl-C, FAILED on another exception, or else FINISHED."""
        status = "FAILED"
        try:
            yield self
            status = "FINISHED"
        except KeyboardInterrupt, SystemExit:
            status = "KILLED"
            raise
        finally:
            self.set_terminated(status)

    @property
    def _run_id(self) -> str:
        self.run_id = self.run_id or self._resume_or_create_run()
        return self.run_id

    def _resume_or_create_run(self) -> str:
        client, experiment_id = self._write_queue.client, self._write_queue.experiment_id
        for run in client.search_runs([experiment_id], f"tags.raydent_key = '{self.key}'"):
            if self._reopen_finished or run.info.status != "FINISHED":
                client.update_run(run.info.run_id, "RUNNING")
                return run.info.run_id
        parent_tags = {"mlflow.parentRunId": self._parent._run_id} if self._parent else {}
        tags = self._tags | parent_tags
        return client.create_run(experiment_id, tags=tags, run_name=self._name).info.run_id

    def _enqueue_write(self, write: Callable[[MlflowClient], object]) -> None:
        self._write_queue.enqueue_write(lambda: write(self._write_queue.client))


@contextmanager
def open_tracked_run(
    directory: Path, name: str, parameters: Mapping[str, Any]
) -> Iterator[MlflowRun]:
    """Yield a run in the default store. Equal arguments resume a run that has not finished.

    `directory` is where the command writes, and the `fallback_directory` of `MlflowWriteQueue`.
    """
    key = repr((str(directory.resolve()), name, parameters))
    with (
        MlflowWriteQueue(directory) as write_queue,
        MlflowRun(write_queue, key, name, parameters, reopen_finished=False).track_status() as run,
    ):
        yield run

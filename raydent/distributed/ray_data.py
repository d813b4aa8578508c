"""Map a function over items with Ray Data. Import this inside `open_ray_session`."""

import logging
import math
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.util.annotations import RayDeprecationWarning

from raydent.distributed.batch_workers import BatchAllocation
from raydent.errors import RaydentError, format_error_cause

_COLUMN = "pickle"
_MAX_TASK_ITEM_COUNT = 32
# A task is repeated if its node is lost, but a scan that kills its worker must end the command.
_MAX_TASK_RETRIES = 8
# Results that the driver has not taken yet. This keeps Ray from spilling scans to disk.
_QUEUE_BYTES_PER_WORKER = 128 * 2**20


@dataclass(frozen=True)
class RayDataMapper:
    """A `MapFunction` on the workers of `allocation`, each of which first calls `check_worker`.

    With `use_actors`, each worker keeps its copy of the function, takes one item at a time, and
    results come in any order. Otherwise tasks take several items, and the order is preserved.
    """

    allocation: BatchAllocation
    check_worker: Callable[[], None]
    use_actors: bool

    def __call__[T, R](
        self, function: Callable[[T], R], items: Sequence[T], expected_item_count: int = 0
    ) -> Iterator[R]:
        """Yield `function` of each of `items`. Raises `RaydentError` if the workers fail."""
        if not items:
            return
        with _silence_ray_data():
            try:
                # Ray deprecates the retry limits, but has no named parameters for them yet.
                with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
                    dataset = self._build_dataset(function, items)
                for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                    for results in _unpack_table(table):
                        if isinstance(results, RaydentError):
                            raise results
                        yield from results
            except (ray.exceptions.RayError, ray.data.exceptions.SystemException) as error:
                cause = format_error_cause(getattr(error, "cause", error))
                raise RaydentError(f"a Ray worker failed: {cause}; repeat the command") from error

    def _build_dataset(self, function: Callable[..., Any], items: Sequence[Any]) -> Any:
        worker_count = min(self.allocation.worker_count, len(items))
        item_count = min(_MAX_TASK_ITEM_COUNT, math.ceil(len(items) / worker_count))
        chunks = list(batched(items, 1 if self.use_actors else item_count, strict=False))
        rows = [{_COLUMN: pickle.dumps(chunk)} for chunk in chunks]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        context = dataset.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.raise_original_map_exception = True
        context.execution_options.preserve_order = not self.use_actors
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=worker_count * _QUEUE_BYTES_PER_WORKER
        )
        arguments = (function, self.check_worker, Path.cwd())
        options: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "num_cpus": 1}
        if not self.use_actors:
            pool = ray.data.TaskPoolStrategy(size=worker_count)
            worker = _ChunkWorker(*arguments)
            return dataset.map_batches(
                worker.__call__, compute=pool, max_retries=_MAX_TASK_RETRIES, **options
            )
        return dataset.map_batches(
            _ChunkWorker,
            fn_constructor_args=arguments,
            # A minimum of one lets the job go on with the nodes that remain.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=worker_count, max_size=worker_count
            ),
            num_gpus=self.allocation.gpus_per_worker,
            max_task_retries=_MAX_TASK_RETRIES,
            **options,
        )


class _ChunkWorker:
    """Items and results are pickled, so that Arrow neither converts nor logs them."""

    def __init__(
        self, function: Callable[..., Any], check_worker: Callable[[], None], directory: Path
    ) -> None:
        self._function, self._check_worker, self._directory = function, check_worker, directory
        self._is_checked = False

    def __call__(self, table: pa.Table) -> pa.Table:
        results = [pickle.dumps(self._process_chunk(chunk)) for chunk in _unpack_table(table)]
        return pa.table({_COLUMN: pa.array(results, pa.large_binary())})

    def _process_chunk(self, items: Sequence[Any]) -> list[Any] | RaydentError:
        """A user's error is returned, because Ray would wrap it in a traceback."""
        try:
            if not self._is_checked:
                self._check_worker()
                self._is_checked = True
            # Local paths are relative to the driver's working directory.
            with chdir(self._directory) if os.access(self._directory, os.X_OK) else nullcontext():
                return list(map(self._function, items))
        except RaydentError as error:
            return error


def _unpack_table(table: pa.Table) -> Iterator[Any]:
    return (pickle.loads(cell.as_buffer()) for cell in table[_COLUMN])


@contextmanager
def _silence_ray_data() -> Iterator[None]:
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)

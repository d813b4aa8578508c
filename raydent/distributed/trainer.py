"""Run a training job with Ray Train, which checkpoints, restarts and resizes its workers."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from pyarrow import fs
from ray import cloudpickle, train
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from raydent.distributed.callbacks import ProgressCallback, describe_failures
from raydent.distributed.progress import ProgressDisplay
from raydent.distributed.ray_dashboard import is_dashboard_requested
from raydent.distributed.ray_runtime import get_node_affinity_options, is_on_cluster
from raydent.distributed.resource_requests import (
    cancel_run_request,
    find_coordinator,
    limit_requests,
)
from raydent.distributed.resources import ClusterResources, WorkerAllocation
from raydent.distributed.torch_backend import FileRendezvousConfig
from raydent.distributed.worker import run_worker
from raydent.errors import RaydentError
from raydent.progress import create_progress_bars, print_message
from raydent.storage.blob_store import LocalBlobStore, Store
from raydent.storage.s3 import S3BlobStore
from raydent.training.reporter import ProgressEvent
from raydent.training.stage_runner import CHECKPOINT_INTERVAL_S, StageRunner

type TrainingFunction = Callable[[StageRunner], object]

# Ray Train counts all failures of a run. On a cluster, each lost spot machine may be one.
MAX_FAILURES, MAX_CLUSTER_FAILURES = 3, 30
PROGRESS_TIMEOUT_S = 3600
_RUN_ID_NAME = "run_id"


class InterruptibleTorchTrainer(TorchTrainer):
    """Ray's trainer turns Ctrl-C into a silent exit, and keeps its handler after `fit` returns."""

    train_run_context: Any  # Set by Ray Train V2; type checkers see V1.
    _controller: Any = None

    def abort_run(self) -> None:
        if self._controller:
            ray.wait([self._controller.abort.remote()], timeout=10)

    def _register_sigint_handler(self, controller: Any) -> None:
        self._controller = controller


def run_training(
    job: TrainingFunction,
    store: Store,
    run_name: str,
    allocation: WorkerAllocation,
    on_event: Callable[[ProgressEvent], None],
) -> None:
    """Run `job` on Ray Train workers. Ray must be running, and all nodes must reach `store`.

    `job` leaves its results in `store`. A run resumes from the checkpoint of an earlier one with
    the same `run_name`. What `on_event` raises stops the workers and is raised here. Raises
    `RaydentError` if the job does, or if the workers keep failing.
    """
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    if not allocation.is_available:
        print_message(
            f"Waiting for resources for {allocation.worker_count} worker(s); see `ray status`"
        )
    queue = Queue(actor_options=get_node_affinity_options(ray.get_runtime_context().get_node_id()))
    resources = ClusterResources.from_cluster()
    trainer = _create_trainer(job, store, run_name, allocation, resources, queue)
    _replace_previous_run(store.get_child(run_name), trainer.train_run_context.run_id)
    try:
        with create_progress_bars() as progress, ThreadPoolExecutor(2) as executor:
            display = ProgressDisplay(progress)

            def handle_event(event: ProgressEvent) -> None:
                if isinstance(store, S3BlobStore):  # The workers' own writes are not fenced.
                    store.verify_lease()
                display.show_event(event)
                on_event(event)

            consumer = executor.submit(_consume_messages, queue, trainer, handle_event)
            limiter = executor.submit(_limit_autoscaler_requests, resources, consumer.done)
            failure = _fit_trainer(trainer, queue)
        consumer.result()
        limiter.result()
    finally:
        queue.shutdown(force=True)
    if failure and "CheckpointManagerInitializationError" in repr(failure):
        print_message(
            f"The checkpoints in {store}/{run_name} are damaged; restarting the unfinished stage"
        )
        store.get_child(run_name).remove_all_blobs()
        return run_training(job, store, run_name, allocation, on_event)
    if failure:
        causes = getattr(failure, "worker_failures", {}).values() or [failure]
        raise RaydentError(f"training failed: {describe_failures(causes)}") from failure
    return store.get_child(run_name).remove_all_blobs()


def _replace_previous_run(run_store: Store, run_id: str) -> None:
    """Record `run_id`, and release the workers of a killed driver that recorded its own."""
    if (previous_id := run_store.read_blob(_RUN_ID_NAME)) and (coordinator := find_coordinator()):
        cancel_run_request(coordinator, previous_id.decode(errors="replace"))
    run_store.write_blob(_RUN_ID_NAME, run_id.encode())


def _limit_autoscaler_requests(resources: ClusterResources, has_ended: Callable[[], bool]) -> None:
    """Give the autoscaler's limit, if any, to the coordinator once the run has created it."""
    nodes = [{"CPU": node.cpu_count, "GPU": node.gpu_count} for node in resources.autoscaler_nodes]
    while nodes and not has_ended():
        if coordinator := find_coordinator():
            limit_requests(coordinator, nodes)
            return
        time.sleep(0.2)


def _fit_trainer(trainer: InterruptibleTorchTrainer, queue: Queue) -> Exception | None:
    """Return the error that ended the run, if any, and end the queue with None."""
    try:
        trainer.fit()
    except (train.TrainingFailedError, ray.exceptions.RayError) as error:
        return error
    except KeyboardInterrupt, SystemExit:
        trainer.abort_run()
        raise
    finally:
        trainer._controller = None  # Ray ends the controller once its last handle is gone.
        queue.put(None)
    return None


def _consume_messages(
    queue: Queue,
    trainer: InterruptibleTorchTrainer,
    on_event: Callable[[ProgressEvent], None],
) -> None:
    try:
        while (message := queue.get(timeout=PROGRESS_TIMEOUT_S)) is not None:
            match message:
                case dict():
                    on_event(ProgressEvent(**message))
                case str():
                    print_message(f"Training was interrupted: {message}")
                case _:
                    raise message
    except Exception as error:
        trainer.abort_run()
        if isinstance(error, Empty):
            raise RaydentError(
                f"no worker reported progress for {PROGRESS_TIMEOUT_S} s; see `ray status`"
            ) from None
        raise


def _create_trainer(
    job: TrainingFunction,
    store: Store,
    run_name: str,
    allocation: WorkerAllocation,
    resources: ClusterResources,
    queue: Queue,
) -> InterruptibleTorchTrainer:
    is_multi_node = len(resources.running_nodes) > 1 or bool(resources.autoscaler_nodes)
    is_elastic = is_multi_node and allocation.worker_count > 1
    is_loopback = all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in ray.nodes())
    backend = "nccl" if allocation.use_gpu else "gloo"
    if (
        is_on_cluster() or is_dashboard_requested()
    ):  # This lists the run in the dashboard's Train view.
        os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")
    filesystem, storage_path = _get_arrow_location(store)
    return InterruptibleTorchTrainer(
        run_worker,
        train_loop_config={
            "job": cloudpickle.dumps(job),  # As bytes, which the controller need not import.
            "store": store,
            "queue": queue,
            "checkpoint_interval_s": _get_checkpoint_interval_s(),
        },
        torch_config=(FileRendezvousConfig if is_loopback else TorchConfig)(backend=backend),
        scaling_config=train.ScalingConfig(
            # A step does not depend on the number of workers, so any that remain can continue.
            num_workers=(1, allocation.worker_count) if is_elastic else allocation.worker_count,  # type: ignore[arg-type]
            use_gpu=allocation.use_gpu,
            resources_per_worker={"CPU": allocation.cpus_per_worker},
        ),
        run_config=train.RunConfig(
            name=run_name,
            storage_path=storage_path,
            storage_filesystem=filesystem,
            failure_config=train.FailureConfig(
                max_failures=MAX_CLUSTER_FAILURES if is_multi_node else MAX_FAILURES
            ),
            checkpoint_config=train.CheckpointConfig(num_to_keep=1),
            callbacks=[ProgressCallback(queue)],  # type: ignore[list-item]
        ),
    )


def _get_arrow_location(store: Store) -> tuple[fs.FileSystem, str]:
    """Given only a URI, pyarrow would ask AWS for the region, even of another server's bucket."""
    if isinstance(store, LocalBlobStore):
        return fs.LocalFileSystem(), store.path.as_posix()
    region, endpoint = store.get_region_and_endpoint()
    return fs.S3FileSystem(region=region, endpoint_override=endpoint), f"{store.bucket}/{store.key}"


def _get_checkpoint_interval_s() -> float:
    text = os.environ.get("RAYDENT_CHECKPOINT_SECONDS", str(CHECKPOINT_INTERVAL_S))
    try:
        return float(text)
    except ValueError:
        raise RaydentError(f"RAYDENT_CHECKPOINT_SECONDS={text}: must be a number") from None

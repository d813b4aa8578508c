"""Start or join Ray, and run one training job on a dataset."""

from collections.abc import Callable
from functools import partial

from raydent.data.dataset import Dataset
from raydent.distributed.ray_runtime import is_on_cluster, open_ray_session
from raydent.distributed.resources import ClusterResources
from raydent.distributed.shared_storage import DatasetReference, share_dataset
from raydent.progress import print_message
from raydent.storage.blob_store import Store
from raydent.training.reporter import ProgressEvent
from raydent.training.stage_runner import StageRunner

type DatasetJob = Callable[[StageRunner, Dataset], object]


def launch_training(
    job: DatasetJob,
    dataset: Dataset,
    store: Store,
    run_name: str,
    worker_count: int | None,
    on_event: Callable[[ProgressEvent], None],
) -> None:
    """Run `job` on `worker_count` workers: by default one for each free GPU, or one.

    The other parameters and the errors are those of `trainer.run_training`.
    """
    print_message("Joining the Ray cluster" if is_on_cluster() else "Starting Ray")
    with open_ray_session():
        from raydent.distributed.trainer import run_training  # Ray is imported inside the block.

        allocation = ClusterResources.from_cluster().allocate_workers(worker_count)
        with share_dataset(dataset, store) as reference:
            worker_job = partial(run_dataset_job, job, reference)
            run_training(worker_job, store, run_name, allocation, on_event)


def run_dataset_job(job: DatasetJob, reference: DatasetReference, runner: StageRunner) -> None:
    job(runner, reference.load_dataset())

"""Divide a cluster's cores and GPUs among a sweep's trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from raydent.distributed.resources import ClusterResources, NodeResources, WorkerAllocation
from raydent.errors import RaydentError
from raydent.model.factory import build_autoencoder, build_translator
from raydent.tuning.search_space import SweepOptions, SweepSettings, list_choices

# Optuna and ASHA learn only from trials that have ended, so not all may run at once.
_MIN_WAVE_COUNT = 4
# A small network's step is limited by kernel launches, so one trial leaves most of a GPU idle.
_MAX_TRIALS_PER_GPU = 4
# Below both limits, a trial is expected to fit in a quarter of a GPU of 16 GB.
_MAX_SMALL_PARAMETER_COUNT, _MAX_SMALL_POINTS_PER_BATCH = 10_000_000, 32_768


@dataclass(frozen=True)
class TrialResources:
    """The number of concurrent trials, and the resources of each."""

    max_concurrent_trials: int
    allocation: WorkerAllocation  # Per trial.
    gpus_per_worker: float


def allocate_trial_resources(
    cluster: ClusterResources, options: SweepOptions, is_small: bool
) -> TrialResources:
    """Divide `cluster` among trials, as far as `options.resources` does not.

    If `is_small`, trials of one worker share the running GPUs when there are too few of them.
    Raises `RaydentError` if `options` exceeds the cluster's capacity.
    """
    worker_count, request = options.worker_count, options.resources
    check_resource_request(options)
    cpus_per_worker = (request.cpu or worker_count) // worker_count
    expected_count = options.max_concurrent_trials or math.ceil(
        options.trial_count / _MIN_WAVE_COUNT
    )
    if request.gpu is not None:
        gpus_per_worker = request.gpu / worker_count
    elif cluster.has_gpu and is_small and worker_count == 1:
        running = replace(cluster, autoscaler_nodes=())
        for trials_per_gpu in range(1, _MAX_TRIALS_PER_GPU + 1):
            gpus_per_worker = 1000 // trials_per_gpu / 1000  # Ray's resolution is 0.0001.
            slots = _convert_to_slots(running, cpus_per_worker, gpus_per_worker)
            if slots.has_gpu and slots.max_workers >= expected_count:
                break
    else:
        gpus_per_worker = float(cluster.has_gpu)
    slots = _convert_to_slots(cluster, cpus_per_worker, gpus_per_worker)
    if gpus_per_worker and not slots.has_gpu:
        raise RaydentError(
            f"resources_per_trial: gpu={request.gpu:g}, but the cluster has no usable GPU"
        )
    if request.cpu and slots.max_workers < worker_count:
        raise RaydentError(
            f"resources_per_trial: cpu={request.cpu} with --workers={worker_count} exceeds the "
            f"cluster limit of {slots.max_workers} workers ({cpus_per_worker} CPU cores per worker)"
        )
    slots.allocate_workers(worker_count)  # Raises above the cluster limit.
    concurrency_limit = slots.max_workers // worker_count
    if options.max_concurrent_trials and expected_count > concurrency_limit:
        raise RaydentError(
            f"--parallel={expected_count} exceeds the cluster limit of {concurrency_limit} "
            f"concurrent trials (resources_per_trial: cpu={cpus_per_worker * worker_count}, "
            f"gpu={gpus_per_worker * worker_count:g})"
        )
    concurrent_count = min(expected_count, concurrency_limit)
    allocation = replace(
        slots.allocate_workers(concurrent_count * worker_count), worker_count=worker_count
    )
    if request.cpu:
        allocation = replace(allocation, cpus_per_worker=cpus_per_worker)
    return TrialResources(concurrent_count, allocation, gpus_per_worker)


def check_resource_request(options: SweepOptions) -> None:
    """Raise `RaydentError` unless `options.resources` can be divided among a trial's workers."""
    worker_count, request = options.worker_count, options.resources
    if request.cpu and request.cpu % worker_count:
        raise RaydentError(
            f"resources_per_trial: cpu={request.cpu} is not a multiple of --workers={worker_count}"
        )
    if request.gpu and max(request.gpu, 1) != worker_count:
        raise RaydentError(
            f"resources_per_trial: gpu={request.gpu:g} does not match --workers={worker_count}: "
            "each worker takes one GPU, and only a trial of one worker can take a fraction"
        )


def are_trials_small(sweep_settings: SweepSettings, domain_count: int) -> bool:
    """Return whether trials can share a GPU, even with each setting at its maximum."""
    space = sweep_settings.space
    maxima = {
        key: max(values) if isinstance(values, list) else values.high
        for key, values in space.items()
    }
    for autoencoder_name, translator_name in product(
        *(
            {getattr(sweep_settings.base, role), *list_choices(space, role)}
            for role in ("autoencoder", "translator")
        )
    ):
        settings = sweep_settings.build_settings(
            maxima | {"autoencoder": autoencoder_name, "translator": translator_name}
        )
        autoencoder = build_autoencoder(settings)
        weights = [*build_translator(settings, domain_count, autoencoder.latent_size).parameters()]
        if sweep_settings.is_role_tuned("autoencoder"):
            batch_size = getattr(settings, autoencoder_name).training.batch
            if batch_size * autoencoder.training_point_count > _MAX_SMALL_POINTS_PER_BATCH:
                return False
            weights += autoencoder.parameters()
        if sum(weight.numel() for weight in weights) > _MAX_SMALL_PARAMETER_COUNT:
            return False
    return True


def _convert_to_slots(
    cluster: ClusterResources, cpus_per_worker: int, gpus_per_worker: float
) -> ClusterResources:
    """Return `cluster` in units of one worker's cores and of its fraction of a GPU."""
    workers_per_gpu = math.floor(1 / gpus_per_worker + 1e-9) if gpus_per_worker else 0

    def convert_nodes(nodes: Sequence[NodeResources]) -> list[NodeResources]:
        return [
            NodeResources(node.cpu_count // cpus_per_worker, node.gpu_count * workers_per_gpu)
            for node in nodes
        ]

    node_lists = cluster.free_nodes, cluster.running_nodes, cluster.autoscaler_nodes
    return ClusterResources(*map(convert_nodes, node_lists))

"""Decide where the scans of `translate` and `prepare` are processed: here, or on Ray Data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from raydent.data.input_files import InputFile, get_file_size
from raydent.distributed.ray_environment import override_environment
from raydent.distributed.ray_runtime import is_on_cluster, load_cluster_config, open_ray_session
from raydent.errors import RaydentError, StorageError
from raydent.geometry.mesh_io import MAX_SCAN_BYTES
from raydent.parallel import MapFunction, parallel_map
from raydent.progress import print_message
from raydent.storage.s3_input import S3File

if TYPE_CHECKING:
    from raydent.distributed.resources import ClusterResources, NodeResources

# Most of a translation runs on a CPU core, so workers share a GPU. Each has a CUDA context there.
_DEFAULT_WORKERS_PER_GPU = 4
_LOG_LEVEL_VARIABLE = "RAY_BACKEND_LOG_LEVEL"
_GPU_UNITS = 10_000  # The precision of Ray's resources.
_STDERR_DESCRIPTOR = 2
_PROBE_CANDIDATE_COUNT = 8
_LOCAL_FILE_ADVICE = "put the scans on S3 or in a directory that every node mounts"


@dataclass(frozen=True)
class BatchAllocation:
    """Workers with one CPU core each."""

    worker_count: int
    gpus_per_worker: float = 0


def may_use_ray(worker_count: int | None) -> bool:
    """Return whether `open_batch_workers` may use Ray: with `--workers`, or on a cluster."""
    return worker_count is not None or is_on_cluster()


@contextmanager
def open_batch_workers(
    files: Sequence[InputFile],
    *,
    worker_count: int | None,
    device: str = "cpu",
    use_actors: bool = False,
) -> Iterator[MapFunction]:
    """Yield a function that maps over work on `files`, in `worker_count` workers on `device`.

    By default that is every core of a cluster, or else local processes without Ray. `use_actors`
    is that of `RayDataMapper`. Raises `RaydentError` if Ray lacks the resources or `files`.
    """
    needs_gpu = device.startswith("cuda")
    is_trivial = worker_count is None and len(files) <= 1 and not needs_gpu
    if is_trivial or not may_use_ray(worker_count):
        yield parallel_map
        return
    if needs_gpu and device != "cuda":
        raise RaydentError(f"--device={device}: Ray assigns each worker's GPU; pass --device=cuda")
    probe_file = _select_probe_file(files)
    print_message("Joining the Ray cluster" if is_on_cluster() else "Starting Ray")
    with _open_quiet_session():
        from raydent.distributed.ray_data import RayDataMapper  # Ray is imported inside the block.
        from raydent.distributed.resources import ClusterResources

        if problem := _find_local_file_problem(probe_file, worker_count):
            if worker_count:
                raise RaydentError(f"{problem}; {_LOCAL_FILE_ADVICE}")
            print_message(f"{problem}, so only this machine is used")
            yield parallel_map
            return
        allocation = allocate_batch_workers(
            ClusterResources.from_cluster(), worker_count, needs_gpu
        )
        yield RayDataMapper(allocation, partial(require_readable, probe_file), use_actors)


@contextmanager
def _open_quiet_session() -> Iterator[None]:
    """Ray's core prints an error for the way that Ray Data passes arguments to any actor pool.

    A higher log level prevents that, but `ray.init` then announces the level on standard error.
    """
    log_level = {_LOG_LEVEL_VARIABLE: os.environ.get(_LOG_LEVEL_VARIABLE, "fatal")}
    with override_environment(log_level), ExitStack() as stack:
        with _discard_standard_error():
            stack.enter_context(open_ray_session())
        yield


@contextmanager
def _discard_standard_error() -> Iterator[None]:
    """Unlike `redirect_stderr`, this also applies to native code."""
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


def allocate_batch_workers(
    resources: ClusterResources, worker_count: int | None, needs_gpu: bool
) -> BatchAllocation:
    """Return `worker_count` workers, or by default as many as the running nodes hold.

    Raises `RaydentError` if the cluster can never run that many.
    """
    running_nodes, autoscaler_nodes = (
        [node for node in nodes if node.cpu_count and (node.gpu_count or not needs_gpu)]
        for nodes in (resources.running_nodes, resources.autoscaler_nodes)
    )
    limit = 0
    # If no suitable node is running, the default starts one.
    for nodes in (running_nodes, autoscaler_nodes if worker_count else autoscaler_nodes[:1]):
        limit = max(limit, _count_workers(nodes))
        count = worker_count or _count_workers(
            nodes, _DEFAULT_WORKERS_PER_GPU if needs_gpu else None
        )
        if not 0 < count <= _count_workers(nodes):
            continue
        if not needs_gpu:
            return BatchAllocation(count)
        workers_per_gpu = next(n for n in range(1, count + 1) if _count_workers(nodes, n) >= count)
        return BatchAllocation(count, _GPU_UNITS // workers_per_gpu / _GPU_UNITS)
    if not limit:
        subject, resource = ("--device=cuda", "usable GPU") if needs_gpu else ("Ray", "CPU core")
        raise RaydentError(f"{subject}: the cluster has no node with a {resource}")
    raise RaydentError(
        f"--workers={worker_count} exceeds the cluster limit of {limit} workers "
        f"(1 CPU core per worker{', on nodes with a GPU' * needs_gpu})"
    )


def _count_workers(nodes: Sequence[NodeResources], workers_per_gpu: int | None = None) -> int:
    if workers_per_gpu is None:
        return sum(node.cpu_count for node in nodes)
    return sum(min(node.cpu_count, node.gpu_count * workers_per_gpu) for node in nodes)


def require_readable(file: InputFile | None) -> None:
    """Raise `RaydentError` if this worker cannot read `file`, which the driver can.

    Without this check, a worker that lacks a mount or a permission would reject every scan.
    """
    try:
        if file:
            file.read_bytes()
    except (OSError, StorageError) as error:
        advice = _LOCAL_FILE_ADVICE if isinstance(file, Path) else "check the node's AWS role"
        cause = getattr(error, "strerror", None) or error
        raise RaydentError(f"a Ray worker cannot read {file}: {cause}; {advice}") from None


def _select_probe_file(files: Sequence[InputFile]) -> InputFile | None:
    """Return one of `files` that the driver can read, preferring a local one."""
    candidates = sorted(files, key=lambda file: isinstance(file, S3File))
    for file in islice(filter(_has_scan_size, candidates), _PROBE_CANDIDATE_COUNT):
        with suppress(OSError):
            file.read_bytes()
            return file.absolute() if isinstance(file, Path) else file
    return None


def _has_scan_size(file: InputFile) -> bool:
    return file.is_file() and 0 < get_file_size(file) <= MAX_SCAN_BYTES


def _find_local_file_problem(file: InputFile | None, worker_count: int | None) -> str | None:
    from raydent.distributed.shared_storage import find_nodes_without

    if not isinstance(file, Path):
        return None
    if addresses := find_nodes_without(file):
        return f"{file} is not visible on the Ray node {addresses[0]}"
    # With --workers, the nodes that start later run `require_readable`.
    if load_cluster_config() and not worker_count:
        return f"{file} may not be visible on the nodes that the autoscaler starts"
    return None

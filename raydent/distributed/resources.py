"""What a Ray cluster has, or can get from its autoscaler, and how many workers fit in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from raydent.distributed.ray_runtime import is_on_cluster, load_cluster_config, open_ray_session
from raydent.errors import RaydentError

_MAX_CPUS_PER_WORKER = 8


@dataclass(frozen=True)
class NodeResources:
    cpu_count: int
    gpu_count: int = 0


@dataclass(frozen=True)
class WorkerAllocation:
    worker_count: int
    cpus_per_worker: int
    use_gpu: bool
    is_available: bool  # Otherwise nodes must start, or other jobs end, first.


@dataclass(frozen=True)
class ClusterResources:
    free_nodes: Sequence[NodeResources]
    running_nodes: Sequence[NodeResources]
    autoscaler_nodes: Sequence[NodeResources] = ()  # The cluster at the autoscaler's limit.

    @classmethod
    def from_cluster(cls) -> Self:
        """Query the running Ray. GPUs of this node count only if torch can use them."""
        import ray

        node_id = ray.get_runtime_context().get_node_id()
        # Ray also reports Apple silicon's GPU, and an NVIDIA one beside a CPU build of torch.
        overrides = {} if torch.cuda.is_available() else {node_id: {"GPU": 0}}
        running_nodes = _parse_nodes(
            node["Resources"] | overrides.get(node["NodeID"], {})
            for node in ray.nodes()
            if node["Alive"]
        )
        (free_total,) = _parse_nodes([ray.available_resources()])
        autoscaler_nodes = list_autoscaler_nodes(load_cluster_config())
        return cls(
            _distribute_resources(free_total, running_nodes), running_nodes, autoscaler_nodes
        )

    @property
    def has_gpu(self) -> bool:
        return any(node.gpu_count for node in (*self.running_nodes, *self.autoscaler_nodes))

    @property
    def max_workers(self) -> int:
        return max(
            self._count_workers(nodes) for nodes in (self.running_nodes, self.autoscaler_nodes)
        )

    def allocate_workers(self, worker_count: int | None = None) -> WorkerAllocation:
        """Divide the free cores among `worker_count` workers: by default one per free GPU, or one.

        Raises `RaydentError` if the cluster can never run that many.
        """
        worker_count = worker_count or self._count_workers(self.free_nodes) * self.has_gpu or 1
        if worker_count > self.max_workers:
            unit = "GPU" if self.has_gpu else "CPU core"
            raise RaydentError(
                f"--workers={worker_count} exceeds the cluster limit of {self.max_workers} "
                f"workers (1 {unit} per worker)"
            )
        return next(
            WorkerAllocation(worker_count, cpu_count, self.has_gpu, nodes is self.free_nodes)
            for nodes in (self.free_nodes, self.running_nodes, self.autoscaler_nodes)
            for cpu_count in range(_MAX_CPUS_PER_WORKER, 0, -1)
            if self._count_workers(nodes, cpu_count) >= worker_count
        )

    def _count_workers(self, nodes: Sequence[NodeResources], cpus_per_worker: int = 1) -> int:
        has_gpu = self.has_gpu
        return sum(
            min(node.cpu_count // cpus_per_worker, node.gpu_count if has_gpu else node.cpu_count)
            for node in nodes
        )


def list_autoscaler_nodes(config: Mapping[str, Any]) -> list[NodeResources]:
    """Return the head and all workers that the `ray up` `config` allows, most GPUs first."""
    if not (node_types := config.get("available_node_types", {})):
        return []
    head, limit = node_types[config["head_node_type"]], config.get("max_workers", 0)
    workers = _parse_nodes(
        node_type.get("resources", {})
        for node_type in node_types.values()
        for _ in range(min(node_type.get("max_workers", 0 if node_type is head else limit), limit))
    )
    workers.sort(key=lambda node: (node.gpu_count, node.cpu_count), reverse=True)
    return _parse_nodes([head.get("resources", {})]) + workers[:limit]


def select_cluster_preset() -> str | None:
    """Return the default preset of a cluster, whose head may have no GPU; None without one."""
    if not is_on_cluster():
        return None
    with open_ray_session():
        return "full" if ClusterResources.from_cluster().has_gpu else "quick"


def _parse_nodes(resources: Iterable[Mapping[str, float]]) -> list[NodeResources]:
    return [NodeResources(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def _distribute_resources(
    total: NodeResources, nodes: Sequence[NodeResources]
) -> list[NodeResources]:
    """Estimate each node's free resources: Ray's public API gives only their `total`."""
    cpu_count, gpu_count, free_nodes = total.cpu_count, total.gpu_count, []
    for node in sorted(nodes, key=lambda node: -node.gpu_count):
        free = NodeResources(min(node.cpu_count, cpu_count), min(node.gpu_count, gpu_count))
        cpu_count, gpu_count = cpu_count - free.cpu_count, gpu_count - free.gpu_count
        free_nodes.append(free)
    return free_nodes

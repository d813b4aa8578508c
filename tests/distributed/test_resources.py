import pytest

from raydent import RaydentError
from raydent.distributed.ray_runtime import is_on_cluster
from raydent.distributed.resources import (
    ClusterResources,
    NodeResources,
    WorkerAllocation,
    list_autoscaler_nodes,
)

HEAD, ONE_GPU, FOUR_GPUS = NodeResources(4), NodeResources(8, 1), NodeResources(16, 4)


def create_idle_cluster(*nodes, autoscaler_nodes=()):
    return ClusterResources(nodes, nodes, autoscaler_nodes)


@pytest.mark.parametrize(
    ("resources", "worker_count", "expected"),
    [
        (
            create_idle_cluster(NodeResources(4)),
            None,
            WorkerAllocation(1, 4, use_gpu=False, is_available=True),
        ),
        (
            create_idle_cluster(NodeResources(64)),
            None,
            WorkerAllocation(1, 8, use_gpu=False, is_available=True),
        ),
        (
            create_idle_cluster(NodeResources(3), NodeResources(3)),
            3,
            WorkerAllocation(3, 1, use_gpu=False, is_available=True),
        ),
        (
            create_idle_cluster(HEAD, ONE_GPU, FOUR_GPUS),
            None,
            WorkerAllocation(5, 4, use_gpu=True, is_available=True),
        ),
        (
            create_idle_cluster(HEAD, autoscaler_nodes=[HEAD, ONE_GPU, ONE_GPU]),
            None,
            WorkerAllocation(1, 8, use_gpu=True, is_available=False),
        ),
        (
            create_idle_cluster(HEAD, autoscaler_nodes=[HEAD, FOUR_GPUS]),
            4,
            WorkerAllocation(4, 4, use_gpu=True, is_available=False),
        ),
        (
            ClusterResources([NodeResources(3)], [NodeResources(4)]),
            None,
            WorkerAllocation(1, 3, use_gpu=False, is_available=True),
        ),
        (
            ClusterResources([NodeResources(0)], [NodeResources(4)]),
            2,
            WorkerAllocation(2, 2, use_gpu=False, is_available=False),
        ),
    ],
)
def test_allocation_divides_the_free_resources(resources, worker_count, expected):
    assert resources.allocate_workers(worker_count) == expected


@pytest.mark.parametrize(
    ("resources", "limit"),
    [
        (create_idle_cluster(NodeResources(2)), "2 workers .1 CPU core"),
        (create_idle_cluster(NodeResources(64, 1)), "1 workers .1 GPU"),
        (create_idle_cluster(HEAD, autoscaler_nodes=[HEAD, ONE_GPU, ONE_GPU]), "2 workers .1 GPU"),
    ],
)
def test_worker_count_above_the_limit_is_rejected(resources, limit):
    with pytest.raises(RaydentError, match=f"--workers=3 exceeds the cluster limit of {limit}"):
        resources.allocate_workers(3)


def test_autoscaler_nodes_respect_per_type_and_total_limits():
    types = {
        "head": {"resources": {"CPU": 4}},
        "small": {"resources": {"CPU": 8, "GPU": 1}},
        "large": {"resources": {"CPU": 16, "GPU": 4}, "max_workers": 1},
    }
    config = {"available_node_types": types, "head_node_type": "head", "max_workers": 3}
    assert list_autoscaler_nodes(config) == [HEAD, FOUR_GPUS, ONE_GPU, ONE_GPU]


def test_head_joins_its_cluster_unless_ray_address_is_local(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert not is_on_cluster()
    (tmp_path / "ray_bootstrap_config.yaml").write_text("cluster_name: raydent")
    assert is_on_cluster()
    monkeypatch.setenv("RAY_ADDRESS", "local")
    assert not is_on_cluster()

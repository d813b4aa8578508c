"""The node types that Ray's autoscaler v2 requests for cluster.yaml."""

from collections import Counter

import pytest

from raydent.distributed import resource_requests
from raydent.distributed.resources import list_autoscaler_nodes
from tests.cluster.cluster_files import load_shipped_config

WORKER_BUNDLE = {"CPU": 8, "GPU": 1}


def schedule_launches(config, worker_count, instance_statuses=()):
    """Return the launches per node type for an elastic run of `worker_count` GPU workers.

    `instance_statuses` lists the node type and status name of each existing instance.
    """
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.instance_manager.subscribers.cloud_resource_monitor import (
        CloudResourceMonitor,
    )
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.schema import AutoscalerInstance
    from ray.core.generated.autoscaler_pb2 import ClusterResourceConstraint
    from ray.core.generated.instance_manager_pb2 import Instance, InstanceUpdateEvent

    monitor, instances = CloudResourceMonitor(), []
    for index, (node_type, status) in enumerate([("head", "ALLOCATED"), *instance_statuses]):
        monitor.notify([InstanceUpdateEvent(instance_type=node_type, new_instance_status=status)])
        node_kind = "HEAD" if node_type == "head" else "WORKER"
        instance = Instance(
            instance_id=str(index), instance_type=node_type, status=status, node_kind=node_kind
        )
        instances.append(AutoscalerInstance(im_instance=instance))
    # Ray Train asks for its maximum number of workers through `request_resources`.
    demand = {"request": {"resources_bundle": WORKER_BUNDLE}, "count": worker_count}
    autoscaling_config = AutoscalingConfig(config, skip_content_hash=True)
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=autoscaling_config.get_node_type_configs(),
        max_num_nodes=autoscaling_config.get_max_num_nodes(),
        cluster_resource_constraints=[ClusterResourceConstraint(resource_requests=[demand])],
        current_instances=instances,
        cloud_resource_availabilities=monitor.get_resource_availabilities(),
        recoverable_resource_availabilities=monitor.get_recoverable_resource_availabilities(),
    )
    launches = ResourceDemandScheduler().schedule(request).to_launch
    return Counter({launch.instance_type: launch.count for launch in launches})


@pytest.mark.parametrize("worker_count", [1, 2, 4])
@pytest.mark.parametrize("refusal_count", [0, 3])
def test_scheduler_requests_one_on_demand_worker_then_spot(worker_count, refusal_count):
    refusals = [("gpu_spot", "ALLOCATION_FAILED")] * refusal_count
    launches = schedule_launches(load_shipped_config(), worker_count, refusals)
    assert launches == Counter(gpu_on_demand=1, gpu_spot=worker_count - 1)


def test_scheduler_retries_refused_spot_launch():
    instances = [("gpu_on_demand", "ALLOCATED"), ("gpu_spot", "ALLOCATION_FAILED")]
    assert schedule_launches(load_shipped_config(), 4, instances) == Counter(gpu_spot=3)


def test_scheduler_requests_no_spot_worker_with_raised_on_demand_limit():
    config = load_shipped_config()
    config["available_node_types"]["gpu_on_demand"]["max_workers"] = 4
    assert schedule_launches(config, 4) == Counter(gpu_on_demand=4)


@pytest.fixture
def send_request(monkeypatch):
    """Return a function that returns what the autoscaler of cluster.yaml receives for a request."""
    requests = []
    monkeypatch.setattr(resource_requests, "request_resources", lambda **o: requests.append(o))
    nodes = [
        {"CPU": node.cpu_count, "GPU": node.gpu_count}
        for node in list_autoscaler_nodes(load_shipped_config())
    ]

    def send_and_return_request(*arguments):
        resource_requests.send_feasible_request(nodes, *arguments)
        return requests.pop()

    return send_and_return_request


@pytest.mark.parametrize("total_worker_count", [5, 8])
def test_concurrent_runs_above_the_limit_start_every_worker(send_request, total_worker_count):
    assert schedule_launches(load_shipped_config(), total_worker_count) == Counter()
    bundles = send_request([WORKER_BUNDLE] * total_worker_count)["bundles"]
    launches = schedule_launches(load_shipped_config(), len(bundles))
    assert launches == Counter(gpu_on_demand=1, gpu_spot=3)


def test_limited_request_keeps_later_bundles_that_fit_and_their_selectors(send_request):
    bundles = [WORKER_BUNDLE] * 5 + [{"CPU": 8, "memory": 1}]
    selectors = [{"index": str(index)} for index in range(6)]
    assert send_request(bundles, selectors) == {
        "bundles": bundles[:4] + bundles[5:],
        "bundle_label_selectors": selectors[:4] + selectors[5:],
    }

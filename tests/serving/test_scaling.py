"""`raydent serve` and serve/config.yaml on one three-node cluster, in that order."""

import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from raydent.registry import resolve_model
from raydent.serving.app import build_actor_options
from raydent.serving.settings import RequestLimits
from tests.distributed.local_cluster import cluster
from tests.serving.clients import (
    assert_responses_match,
    create_http_client,
    find_free_port,
    find_replicas,
    generate_load,
    get_served_version,
    post_scan,
)
from tests.system_tools import require_namespaces, wait_until

CONFIG_PATH = Path(__file__).parents[2] / "serve/config.yaml"
CLUSTER_CONFIG_PATH = Path(__file__).parents[2] / "cluster.yaml"


def test_shipped_config_matches_defaults():
    config = yaml.safe_load(CONFIG_PATH.read_bytes())
    (application,) = config["applications"]
    head_node_type = yaml.safe_load(CLUSTER_CONFIG_PATH.read_bytes())["head_node_type"]
    for deployment in application["deployments"]:
        label_selector = deployment["ray_actor_options"]["label_selector"]
        assert label_selector == {"ray.io/node-group": head_node_type}
    assert config["http_options"]["host"] == "127.0.0.1"
    assert application["runtime_env"] == build_actor_options()["runtime_env"]
    assert RequestLimits(**application["args"]["limits"]) == RequestLimits()


def build_test_config(model_path, port):
    """The shipped config, scaled to one-core nodes and to autoscaling delays of seconds."""
    config = yaml.safe_load(CONFIG_PATH.read_bytes())
    config["http_options"]["port"] = port
    (application,) = config["applications"]
    application["args"] |= {"model": str(model_path), "limits": {"seconds": 600}}
    ingress, *model_deployments = application["deployments"]
    ingress["ray_actor_options"]["num_cpus"] = 0.6  # At most one replica fits on a node.
    ingress["autoscaling_config"] |= {"min_replicas": 1, "max_replicas": 2, "metrics_interval_s": 1}
    ingress["autoscaling_config"] |= {"look_back_period_s": 3, "upscale_delay_s": 1}
    ingress["autoscaling_config"] |= {"downscale_delay_s": 3}
    for deployment in model_deployments:
        deployment["ray_actor_options"]["num_cpus"] = 0.1
    return yaml.safe_dump(config)


@pytest.fixture(scope="module")
def local_cluster():
    """A head without CPUs, and two workers. The first has the label of a `ray up` head."""
    require_namespaces()
    with cluster(0, []) as local_cluster:
        for node_type in ("head", "gpu_spot"):
            local_cluster.environment["RAY_NODE_TYPE_NAME"] = node_type
            local_cluster.add_worker([])
        yield local_cluster


def test_serve_command_uses_no_worker_and_releases_its_port(local_cluster, model_path, scans):
    port = find_free_port()
    command = [sys.executable, "-m", "raydent", "serve", model_path, "--port", str(port)]
    environment = local_cluster.environment | {"LOKY_MAX_CPU_COUNT": "1"}
    with (
        subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process,
        create_http_client(port) as client,
    ):
        try:
            assert any("Serving at" in line for line in process.stderr)
            assert post_scan(client, scans[0]).is_success
            assert [find_replicas(worker, "") for worker in local_cluster.workers] == [[], []]
        finally:
            process.terminate()
        stderr_text = process.stderr.read()
    assert process.returncode == 0
    assert len(stderr_text.splitlines()) == 1 and stderr_text.startswith("Stopping")
    socket.create_server(("127.0.0.1", port)).close()


@pytest.fixture(scope="module")
def endpoint(local_cluster, model_path, tmp_path_factory):
    port, config = find_free_port(), tmp_path_factory.mktemp("serve") / "config.yaml"
    with create_http_client(port) as client:

        def deploy_model(path):
            """As `serve deploy` does, but without Ray's dashboard."""
            config.write_text(build_test_config(path, port))
            command = [Path(sys.executable).with_name("serve"), "run", config, "--non-blocking"]
            subprocess.run(command, env=local_cluster.environment, check=True, timeout=600)
            version = resolve_model(str(path)).version
            wait_for(lambda: get_served_version(client) == version)

        def wait_for(predicate):
            wait_until(predicate, local_cluster.workers[0])

        def list_replicas_by_node(deployment):
            return [find_replicas(node, deployment) for node in local_cluster.workers]

        deploy_model(model_path)
        yield SimpleNamespace(
            client=client,
            deploy_model=deploy_model,
            wait_for=wait_for,
            list_replicas_by_node=list_replicas_by_node,
        )


@pytest.mark.extended
def test_idle_endpoint_uses_only_the_head(endpoint):
    assert list(map(len, endpoint.list_replicas_by_node(""))) == [4, 0]


@pytest.mark.extended
def test_load_scales_replicas_onto_worker_and_back(endpoint, model_path, scans):
    def count_ingress_replicas():
        return list(map(len, endpoint.list_replicas_by_node("Ingress")))

    def have_both_replicas_responded():
        lines = endpoint.client.get("/metrics").text.splitlines()
        return (
            sum("raydent_requests_total{" in line and 'status="200"' in line for line in lines) == 2
        )

    assert count_ingress_replicas() == [1, 0]
    with generate_load(endpoint.client, scans, client_count=12) as responses:
        endpoint.wait_for(lambda: count_ingress_replicas() == [1, 1])
        endpoint.wait_for(have_both_replicas_responded)
    endpoint.wait_for(lambda: count_ingress_replicas() == [1, 0])
    assert_responses_match(responses, model_path)


@pytest.mark.extended
def test_new_config_replaces_all_replicas_under_load(endpoint, model_path, other_model_path, scans):
    def list_replica_processes():
        return {process for node in endpoint.list_replicas_by_node("") for process in node}

    old_processes = list_replica_processes()
    with generate_load(endpoint.client, scans, client_count=1) as responses:
        endpoint.wait_for(lambda: responses)
        endpoint.deploy_model(other_model_path)
        endpoint.wait_for(lambda: not old_processes & list_replica_processes())
        target_count = len(responses) + 5
        endpoint.wait_for(lambda: len(responses) >= target_count)
    assert_responses_match(responses, model_path, other_model_path)

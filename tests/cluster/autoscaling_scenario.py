"""Start an autoscaling head and an S3 server, run the command in argv, and record the results.

test_autoscaling.py runs this as process 1 of new network, mount and process namespaces, so every
node ends with it. It writes observations.json in the working directory.
"""

import io
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import httpx
import yaml
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

HEAD_NODE_ID = "f" * 51 + "00000"  # The fake provider's default.
METRICS_PORT = 8080
SCALE_DOWN_TIMEOUT_S = 120


def start_s3_server():
    """Create the bucket, and return a list that receives the method and path of each request."""
    requests, application = [], DomainDispatcherApplication(create_backend_app)

    def record_request(environ, start_response):
        path = environ["PATH_INFO"]
        if environ["QUERY_STRING"].startswith("delete"):  # DeleteObjects has its keys in the body.
            body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            environ["wsgi.input"] = io.BytesIO(body)
            keys = re.findall(r"<Key>(.*?)</Key>", body.decode())
            requests.extend(("DELETE", f"{path}/{key}") for key in keys)
        else:
            requests.append((environ["REQUEST_METHOD"], path))
        return application(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    port = httpx.URL(os.environ["AWS_ENDPOINT_URL"]).port
    server = make_server("127.0.0.1", port, record_request, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bucket = os.environ["RAYDENT_BUCKET"].removeprefix("s3://")
    boto3.client("s3", "us-east-1").create_bucket(Bucket=bucket)
    requests.clear()
    return requests


def start_head():
    """Do what `AutoscalingCluster.start` does, whose config file is missing from Ray's wheel."""
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_NODE_ID,
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_metrics_report_interval_ms": "1000",
    }
    options = ["--num-cpus=0", "--object-store-memory=100000000", "--disable-usage-stats"]
    options += [f"--metrics-export-port={METRICS_PORT}"]
    options += [f"--autoscaling-config={Path.home()}/ray_bootstrap_config.yaml"]
    subprocess.run(["ray", "start", "--head", *options], env=os.environ | variables, check=True)


def send_ray_request(port, path):
    headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    response = httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, timeout=120)
    assert response.is_success, response.text
    return response


def query_dashboard(path):
    return send_ray_request(8265, path).json()


def list_worker_nodes():
    nodes = query_dashboard("/api/v0/nodes")["data"]["result"]["result"]
    return [node for node in nodes if not node["is_head_node"]]


def scrape_training_gauge():
    with suppress(httpx.TransportError):
        lines = send_ray_request(METRICS_PORT, "/metrics").text.splitlines()
        return [line for line in lines if line.startswith("ray_raydent_training{")]
    return []


@contextmanager
def request_excess_workers():
    """Act as concurrent runs of low priority that together request more than `max_workers`."""
    import ray
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator as module

    config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_text())
    request = {
        "resources": [{"CPU": 1}] * (config["max_workers"] + 1),
        "priority": module.ResourceRequestPriority.LOW,
    }
    with ray.init("auto"):
        coordinator = module.get_or_create_autoscaling_coordinator()
        ray.get(coordinator.request_resources.remote("concurrent", expire_after_s=3600, **request))
        yield
        ray.get(coordinator.cancel_request.remote("concurrent"))


def run_scenario(command):
    observations = {"s3_requests": start_s3_server(), "gauge_samples": []}
    start_head()
    observations["initial_workers"] = list_worker_nodes()
    with request_excess_workers(), subprocess.Popen(command) as driver:
        while driver.poll() is None:
            observations["gauge_samples"] = observations["gauge_samples"] or scrape_training_gauge()
            time.sleep(1)
    assert driver.returncode == 0
    observations["runs"] = query_dashboard("/api/train/v2/runs/v1")["train_runs"]
    deadline = time.monotonic() + SCALE_DOWN_TIMEOUT_S
    while any(node["state"] == "ALIVE" for node in list_worker_nodes()):
        assert time.monotonic() < deadline, "an idle worker node was not terminated"
        time.sleep(1)
    return observations | {"final_workers": list_worker_nodes()}


if __name__ == "__main__":
    assert os.getpid() == 1
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "none", os.environ["RAY_TMPDIR"]], check=True)
    Path("observations.json").write_text(json.dumps(run_scenario(sys.argv[1:])))

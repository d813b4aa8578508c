"""serve/rayservice.yaml, serve/Dockerfile and .dockerignore, without Kubernetes or Docker."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from docker.utils.build import exclude_paths
from hatchling.builders.wheel import WheelBuilder
from ray.serve.schema import ServeDeploySchema

from raydent.serving.authentication import API_KEY_ENV_VAR
from raydent.serving.settings import ServeSettings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def service_spec():
    return yaml.safe_load((ROOT / "serve/rayservice.yaml").read_bytes())["spec"]


def list_pod_specs(service_spec):
    cluster = service_spec["rayClusterConfig"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    return [group["template"]["spec"] for group in groups]


def test_manifest_serve_config_is_valid_and_agrees_with_config_file(service_spec):
    config = yaml.safe_load(service_spec["serveConfigV2"])
    # The schema ignores unknown keys, so they are missing from its dump.
    assert ServeDeploySchema.model_validate(config).model_dump(exclude_unset=True) == config
    model = ServeSettings.model_validate(config["applications"][0]["args"]).model

    expected = yaml.safe_load((ROOT / "serve/config.yaml").read_bytes())
    expected["proxy_location"], expected["http_options"]["host"] = "EveryNode", "0.0.0.0"
    expected["applications"][0]["args"]["model"] = model
    for deployment in expected["applications"][0]["deployments"]:
        for key in ("label_selector", "fallback_strategy"):
            deployment["ray_actor_options"].pop(key, None)
    assert config == expected


def test_manifest_workers_have_cpus_for_the_replicas(service_spec):
    deployments = yaml.safe_load(service_spec["serveConfigV2"])["applications"][0]["deployments"]
    (group,) = service_spec["rayClusterConfig"]["workerGroupSpecs"]
    pod_cpus = int(group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    for bound in ("min", "max"):
        assert group[f"{bound}Replicas"] * pod_cpus >= sum(
            each["ray_actor_options"]["num_cpus"] * each["autoscaling_config"][f"{bound}_replicas"]
            for each in deployments
        )


def test_manifest_is_private_and_matches_the_image(service_spec):
    cluster = service_spec["rayClusterConfig"]
    assert cluster["rayVersion"] == version("ray")
    assert cluster["authOptions"] == {"mode": "token"}
    assert service_spec["serveService"]["spec"]["type"] == "ClusterIP"
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    dockerfile = (ROOT / "serve/Dockerfile").read_text()
    assert f"=python:{(ROOT / '.python-version').read_text().strip()}-slim\n" in dockerfile
    user_id = int(re.search(r"^USER (\d+)", dockerfile, re.MULTILINE)[1])
    for pod in list_pod_specs(service_spec):
        assert pod["securityContext"]["runAsUser"] == user_id != 0
        (variable,) = pod["containers"][0]["env"]
        assert variable["name"] == API_KEY_ENV_VAR
        assert set(variable["valueFrom"]["secretKeyRef"]) == {"name", "key"}  # Not `optional`.


def test_docker_context_has_the_wheel_sources_and_no_patient_data(tmp_path):
    wheel_sources = [Path(file.path) for file in WheelBuilder(str(ROOT)).recurse_included_files()]
    expected = {path.relative_to(ROOT).as_posix() for path in wheel_sources}
    expected |= {"pyproject.toml", "constraints.txt", "README.md", "LICENSE", "serve/Dockerfile"}
    private_files = [
        f"{directory}{name}"
        for directory in ("", "scans/", "raydent/", "raydent/data/", "serve/", "sweeps/run/")
        for name in ("16.stl", "ages.csv", "dataset.json", "report.html", "mlflow.db", ".env")
    ]
    for name in [*expected, *private_files]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    patterns = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    context = exclude_paths(str(tmp_path), patterns, "serve/Dockerfile")
    assert {name for name in context if (tmp_path / name).is_file()} == expected

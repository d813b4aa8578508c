"""cluster.yaml and its CloudFormation stack, against Ray's schema and moto's mock of AWS."""

import copy
import json
import re
import subprocess
from importlib.metadata import version

import boto3
import pytest

from raydent.distributed.resources import ClusterResources, NodeResources, list_autoscaler_nodes
from tests.cluster.cluster_files import ROOT, SSH_CIDR, is_action_allowed, load_shipped_config

CONFIG = load_shipped_config()
CONSTRAINTS = (ROOT / "constraints.txt").read_text()


def test_config_matches_ray_schema_and_installed_version():
    from ray.autoscaler._private.util import prepare_config, validate_config

    prepared = prepare_config(load_shipped_config())
    validate_config(prepared)
    versions = re.findall(r"ray(?::|==)(\d+\.\d+)\.\d+", json.dumps(prepared) + CONSTRAINTS)
    assert len(versions) >= 3
    assert set(versions) == {version("ray").rpartition(".")[0]}
    assert not re.search(r"0\.0\.0\.0|latest|dev0", json.dumps(prepared))
    assert prepared["auth_mode"] == "token"


def test_nodes_use_project_python_and_constraints():
    python_tag = "-py" + (ROOT / ".python-version").read_text().strip().replace(".", "") + "-"
    assert python_tag in CONFIG["docker"]["head_image"]
    assert python_tag in CONFIG["docker"]["image"]
    assert CONFIG["file_mounts"]["~/constraints.txt"] == "constraints.txt"
    assert "--constraint ~/constraints.txt" in CONFIG["head_setup_commands"][0]
    assert "--constraint ~/constraints.txt" in CONFIG["worker_setup_commands"][0]


@pytest.mark.parametrize(
    ("nvidia_smi", "expected_status"),
    [
        ("echo 580.65.06", 0),
        ("echo 610.1", 0),
        ("echo 570.172.08", 1),
        ("echo NVIDIA-SMI has failed; return 9", 0),  # The head has no GPU.
    ],
)
def test_initialization_rejects_driver_too_old_for_torch(nvidia_smi, expected_status):
    assert "cuda-toolkit==13." in CONSTRAINTS  # CUDA 13 requires driver 580.
    (command,) = CONFIG["initialization_commands"]
    script = f"nvidia-smi() {{ {nvidia_smi}; }}; {command}"
    assert subprocess.call(["bash", "-c", script]) == expected_status


def test_head_without_workers_counts_autoscaler_gpus(bootstrapped_config):
    node_types = CONFIG["available_node_types"].values()
    assert not any(node_type.get("min_workers") for node_type in node_types)
    resources = ClusterResources(
        [NodeResources(8)], [NodeResources(8)], list_autoscaler_nodes(bootstrapped_config)
    )
    assert resources.has_gpu
    assert resources.max_workers == CONFIG["max_workers"]


@pytest.mark.parametrize("name", CONFIG["available_node_types"])
def test_instance_matches_node_type_and_allows_only_ssh(bootstrapped_config, name):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    node_type, ec2 = bootstrapped_config["available_node_types"][name], boto3.client("ec2")
    provider = AWSNodeProvider(bootstrapped_config["provider"], "raydent")
    (instance_id,) = provider.create_node(copy.deepcopy(node_type["node_config"]), {}, 1)
    instance = ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
    assert (instance.get("InstanceLifecycle") == "spot") == ("spot" in name)

    response = ec2.describe_instance_types(InstanceTypes=[instance["InstanceType"]])
    (instance_type,) = response["InstanceTypes"]
    gpu_count = sum(gpu["Count"] for gpu in instance_type.get("GpuInfo", {}).get("Gpus", []))
    assert node_type["resources"]["CPU"] == instance_type["VCpuInfo"]["DefaultVCpus"]
    assert node_type["resources"].get("GPU", 0) == gpu_count == (name != "head")

    group_ids = [group["GroupId"] for group in instance["SecurityGroups"]]
    (group,) = ec2.describe_security_groups(GroupIds=group_ids)["SecurityGroups"]
    rules = group["IpPermissions"]
    assert [
        (rule["FromPort"], rule["ToPort"], ip_range["CidrIp"])
        for rule in rules
        for ip_range in rule["IpRanges"]
    ] == [(22, 22, SSH_CIDR)]
    assert [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]] == group_ids


@pytest.mark.parametrize("name", CONFIG["available_node_types"])
def test_instance_profile_has_role_of_node_type(bootstrapped_config, name):
    node_config = bootstrapped_config["available_node_types"][name]["node_config"]
    profile = boto3.client("iam").get_instance_profile(
        InstanceProfileName=node_config["IamInstanceProfile"]["Name"]
    )
    (role,) = profile["InstanceProfile"]["Roles"]
    assert ("-HeadRole-" if name == "head" else "-WorkerRole-") in role["RoleName"]


@pytest.mark.parametrize(
    ("key", "expected_actions"),
    [
        (None, {"ListBucket"}),
        ("checkpoints/a/b", {"GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload"}),
        ("model/model.json", {"GetObject"}),
        ("scans/a.ply", {"GetObject"}),
        ("translated/a.ply", {"GetObject", "PutObject"}),
        ("dataset/radii.f32", set()),
        ("mlflow/mlflow.db", set()),
    ],
)
def test_worker_role_writes_only_checkpoints_and_translations(key, expected_actions):
    object_actions = {"GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload"}
    actions = object_actions if key else {"ListBucket"}
    assert all(is_action_allowed("HeadRole", f"s3:{action}", key) for action in actions)
    assert {
        action for action in actions if is_action_allowed("WorkerRole", f"s3:{action}", key)
    } == expected_actions

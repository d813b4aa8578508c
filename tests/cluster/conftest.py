import re

import boto3
import pytest
from moto import mock_aws

from tests.cluster.cluster_files import ROOT, SSH_CIDR, STACK_TEMPLATE, load_shipped_config


@pytest.fixture(scope="module")
def bootstrapped_config(tmp_path_factory):
    """cluster.yaml as `ray up` completes it, with the stack deployed to moto."""
    from ray.autoscaler._private import commands

    config, home = load_shipped_config(), tmp_path_factory.mktemp("home")
    for name in config["file_mounts"].values():
        assert name == "dist" or (ROOT / name).exists()
        if (ROOT / name).is_file():
            (home / name).touch()
        else:
            (home / name).mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("HOME", str(home))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", config["provider"]["region"])
        patch.delenv("AWS_PROFILE", raising=False)
        with mock_aws():
            ssm = boto3.client("ssm")
            image_id = boto3.client("ec2").describe_images()["Images"][0]["ImageId"]
            ssm.put_parameter(Name="/test/image", Value=image_id, Type="String")
            boto3.client("cloudformation").create_stack(
                StackName="raydent",
                # moto lacks AWS's public parameter for this image.
                TemplateBody=re.sub(r"/aws/service/\S+", "/test/image", STACK_TEMPLATE),
                Capabilities=["CAPABILITY_NAMED_IAM"],
                Parameters=[{"ParameterKey": "SshFrom", "ParameterValue": SSH_CIDR}],
            )
            config = commands._bootstrap_config(config, no_config_cache=True)
            for node_type in config["available_node_types"].values():
                node_config = node_type["node_config"]  # EC2 resolves the parameter; moto does not.
                name = node_config["ImageId"].removeprefix("resolve:ssm:")
                node_config["ImageId"] = ssm.get_parameter(Name=name)["Parameter"]["Value"]
                assert node_config["ImageId"] == image_id
            yield config

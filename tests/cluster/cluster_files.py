"""The cluster files that ship with raydent."""

from fnmatch import fnmatchcase
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
STACK_TEMPLATE = (ROOT / "cluster/aws.yaml").read_text()
STACK_RESOURCES = yaml.safe_load(STACK_TEMPLATE)["Resources"]
SSH_CIDR = "203.0.113.7/32"


def load_shipped_config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def get_container_environment(config):
    """Return the variables that `config` passes to `docker run`."""
    options = [option.split() for option in config["docker"]["run_options"]]
    return dict(value.split("=", 1) for flag, value in options if flag == "--env")


def is_action_allowed(role_name, action, key=None):
    """Whether the stack's role may perform `action` on the object `key`, or on the bucket."""
    arn = "arn:aws:s3:::${Bucket}" + ("" if key is None else f"/{key}")
    return any(
        action in statement["Action"] and fnmatchcase(arn, pattern["Fn::Sub"])
        for policy in STACK_RESOURCES[role_name]["Properties"]["ManagedPolicyArns"]
        for statement in STACK_RESOURCES[policy["Ref"]]["Properties"]["PolicyDocument"]["Statement"]
        for pattern in statement["Resource"]
    )

"""The commands that `ray up` sends to the head, and the autoscaler to a new worker, in Docker."""

import copy
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cluster.cluster_files import get_container_environment, load_shipped_config

CONFIG = load_shipped_config()
HEAD_IP = "10.0.0.1"
CONTAINER_HOME = "/home/ray"
# Keyed by part of a command: what a GPU instance prints before its container has started.
COMMAND_OUTPUTS = {
    "command -v docker": "/usr/bin/docker",
    ".State.Running": "Error: No such object: raydent",
    ".Config.Env": f'["HOME={CONTAINER_HOME}"]',
    ".Runtimes": "map[nvidia:{nvidia-container-runtime [] <nil>} runc:{runc [] <nil>}]",
    "/proc/meminfo": "MemAvailable: 30000000 kB",
    "printenv HOME": CONTAINER_HOME,
}


class RecordingProcessRunner:
    """Replaces `subprocess` for one node: records ssh commands, and rsyncs into `home`."""

    DEVNULL = subprocess.DEVNULL

    def __init__(self, home):
        self.home, self.host_commands = home, []

    def check_call(self, arguments, **_):
        if arguments[0] == "ssh":
            self.host_commands.append(unwrap_login_shell(arguments[-1]))
            return
        source, destination = Path(arguments[-2]), self.home / arguments[-1].partition("~/")[2]
        destination.parent.mkdir(exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, destination)

    def check_output(self, arguments):
        (output,) = [text for part, text in COMMAND_OUTPUTS.items() if part in arguments[-1]]
        return output.encode()

    def get_docker_run_arguments(self):
        (command,) = [line for line in self.host_commands if line.startswith("docker run")]
        return shlex.split(command)

    def list_container_commands(self):
        return [
            unwrap_login_shell(shlex.split(line)[-1])
            for line in self.host_commands
            if line.startswith("docker exec")
        ]


def unwrap_login_shell(text):
    """Return the command in the subshell of `'source ~/.bashrc; export ... && (command)'`."""
    return shlex.split(text)[-1].partition(" && (")[2].removesuffix(")")


@pytest.fixture(scope="module")
def head(bootstrapped_config, tmp_path_factory):
    from ray._raylet import AuthenticationTokenLoader
    from ray.autoscaler._private.commands import get_or_create_head_node

    runner = RecordingProcessRunner(tmp_path_factory.mktemp("head"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", "test-token")
        config = copy.deepcopy(bootstrapped_config)
        get_or_create_head_node(config, "cluster.yaml", False, False, True, None, _runner=runner)
    AuthenticationTokenLoader.instance().reset_cache()
    return runner


@pytest.fixture(scope="module", params=["gpu_on_demand", "gpu_spot"])
def worker(request, head, tmp_path_factory):
    """A worker that the autoscaler has set up, from only the files that the head received."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader
    from ray.autoscaler.v2.instance_manager.ray_installer import RayInstaller
    from ray.core.generated.instance_manager_pb2 import Instance

    runner = RecordingProcessRunner(tmp_path_factory.mktemp("worker"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(head.home))
        reader = FileConfigReader(head.home / "ray_bootstrap_config.yaml")
        config = reader.get_cached_autoscaling_config()
        provider = AWSNodeProvider(config.get_provider_config(), CONFIG["cluster_name"])
        node_config = config.get_cloud_node_config(request.param)
        (instance_id,) = provider.create_node(node_config, {}, 1)
        provider.non_terminated_nodes({})  # As each autoscaler update does, to cache the tags.
        instance = Instance(cloud_instance_id=instance_id, instance_type=request.param)
        RayInstaller(provider, config, runner).install_ray(instance, HEAD_IP)
    return runner


def test_head_starts_cpu_image_and_autoscaler_v2(head):
    assert head.get_docker_run_arguments()[-2].endswith("-cpu")
    (command,) = [line for line in head.list_container_commands() if "ray start" in line]
    assert "export RAY_enable_autoscaler_v2=1;" in command
    assert f"--autoscaling-config={CONTAINER_HOME}/ray_bootstrap_config.yaml" in command
    assert "--disable-usage-stats" in command


def test_worker_container_has_cuda_image_gpu_and_environment(worker):
    arguments = worker.get_docker_run_arguments()
    assert arguments[-2].endswith("-cu130")
    assert "--runtime=nvidia" in arguments
    for name, value in get_container_environment(CONFIG).items():
        assert f"{name}={value}" in arguments


@pytest.mark.parametrize("name", ["dist", "constraints.txt", ".ray/auth_token"])
def test_worker_container_mounts_file_from_head(worker, name):
    assert (worker.home / name).exists()
    mount = f"/~/{name}:{CONTAINER_HOME}/{name}"
    assert any(argument.endswith(mount) for argument in worker.get_docker_run_arguments())


def test_worker_checks_driver_before_pulling_image(worker):
    commands = "\n".join(worker.host_commands)
    assert commands.index(CONFIG["initialization_commands"][0]) < commands.index("docker pull")


def test_worker_installs_once_then_joins_head(worker):
    commands = worker.list_container_commands()
    assert [command.rpartition("; ")[2] for command in commands] == [
        command.replace("~/", f"{CONTAINER_HOME}/")
        for command in CONFIG["worker_setup_commands"] + CONFIG["worker_start_ray_commands"]
    ]
    assert "ray start --address=$RAY_HEAD_IP:6379" in commands[-1]
    assert f"export RAY_HEAD_IP={HEAD_IP};" in commands[-1]
    assert "export RAY_AUTH_MODE=token;" in commands[-1]
    assert re.search(r"""RAY_OVERRIDE_RESOURCES='[^']*"GPU":1\b""", commands[-1])

"""A multi-node Ray cluster on one machine. Each node has its own processes and mounts.

Run as a script, this is one node: the head, or a one-core worker that joins an address.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.system_tools import BUSY_MACHINE_VARIABLES, UNSHARE_COMMAND

ROOT = Path(__file__).parents[2]


class Cluster:
    def __init__(self, home, stack):
        self.home, self._stack, self.workers = home, stack, []
        # Without this file, Ray probes cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.environment = os.environ | BUSY_MACHINE_VARIABLES
        self.environment |= {
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "GLOO_SOCKET_IFNAME": "lo",
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home / "cache"),
        }
        self.head, self.environment["RAY_ADDRESS"] = self._start_node("head", [])

    def add_worker(self, hidden):
        """Start a node that sees empty directories in place of the `hidden` ones."""
        self.workers.append(self._start_node(self.environment["RAY_ADDRESS"], hidden)[0])

    def kill_train_worker(self):
        pids = [pid for node in self.workers for pid in _find_train_workers(node.pid)]
        os.kill(pids[-1], signal.SIGKILL)

    def _start_node(self, role, hidden):
        hide_directories = 'for directory; do mount -t tmpfs none "$directory" || exit; done'
        script = f'{hide_directories}; "$0" -m tests.distributed.local_cluster {role}'
        node = subprocess.Popen(
            [*UNSHARE_COMMAND, "--mount-proc", "sh", "-c", script, sys.executable, *hidden],
            cwd=ROOT,
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(node)
        self._stack.callback(node.kill)
        address = node.stdout.readline().strip()
        assert address, "the node did not start"
        return node, address


@contextmanager
def cluster(worker_count, hidden):
    with ExitStack() as stack:
        # A short path, because Ray's sockets are in it.
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        nodes = Cluster(Path(home), stack)
        for _ in range(worker_count):
            nodes.add_worker(hidden)
        yield nodes


def _find_train_workers(pid):
    with suppress(OSError):
        if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::RayTrainWorker"):
            yield pid
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _find_train_workers(int(child))


if __name__ == "__main__":
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    is_head = sys.argv[1] == "head"
    settings = RayParams(
        gcs_address=None if is_head else sys.argv[1],
        num_cpus=0 if is_head else 1,
        num_gpus=0,
        object_store_memory=300 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=None,
    )
    print(Node(settings, head=is_head).gcs_address, flush=True)
    signal.pause()

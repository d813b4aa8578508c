"""One `raydent train` on a cluster of two worker nodes, through every kind of interruption."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.system_tools import wait_until


@dataclass
class Driver:
    process: subprocess.Popen
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()


def train_through_faults(nodes, dataset, output_directory, storage, *options, **variables):
    """Kill a worker, press Ctrl-C, kill a node, and kill the driver, each after a new checkpoint.

    Returns the three drivers.
    """
    command = [sys.executable, "-m", "raydent", "train", dataset, "--out", output_directory]
    command += ["--storage", storage, *options]
    drivers = []

    def start_driver(worker_count):
        log_path = output_directory.with_name(f"driver-{len(drivers)}.log")
        process = subprocess.Popen(
            [*command, f"--workers={worker_count}"],
            env=nodes.environment | variables,
            stdout=stack.enter_context(log_path.open("w")),
            stderr=subprocess.STDOUT,
            # A shell's background jobs inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        stack.callback(process.kill)
        drivers.append(Driver(process, log_path))
        return drivers[-1]

    def read_latest_checkpoint():
        """Return Ray Train's record of the latest checkpoint, or None while it is being written."""
        with suppress(FileNotFoundError, ValueError):
            for path in storage.glob("*/train-*/checkpoint_manager_snapshot.json"):
                return json.loads(path.read_bytes())["latest_checkpoint_result"]
        return None

    def wait_for_checkpoint(driver):
        """Wait for two changes, since the first may still come from the previous workers."""
        for _ in range(2):
            previous = read_latest_checkpoint()
            wait_until(lambda p=previous: read_latest_checkpoint() not in (p, None), driver.process)

    with ExitStack() as stack:
        wait_for_checkpoint(driver := start_driver(2))
        nodes.kill_train_worker()
        wait_until(lambda: "Resuming" in driver.log, driver.process)
        wait_for_checkpoint(driver)
        driver.process.send_signal(signal.SIGINT)
        driver.process.wait(600)

        wait_for_checkpoint(driver := start_driver(2))
        nodes.workers[0].kill()
        wait_until(lambda: driver.log.count("Resuming") > 1, driver.process)
        wait_for_checkpoint(driver)
        driver.process.kill()
        driver.process.wait()

        start_driver(1).process.wait(1200)
    return drivers

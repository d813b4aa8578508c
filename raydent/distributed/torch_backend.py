"""A Ray Train backend that opens no port beyond loopback, for workers on one machine."""

import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed


class _FileRendezvousBackend(Backend):
    """torch's default rendezvous, the TCP store, listens on every interface. A file does not."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        ray_directory = ray.get_runtime_context().get_temp_dir()
        self._directory = tempfile.TemporaryDirectory(prefix="raydent-", dir=ray_directory)
        path, world_size = Path(self._directory.name, "rendezvous"), len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _join_process_group, backend_config, path, rank, world_size
                )
                for rank in range(world_size)
            ]
        )


@dataclass
class FileRendezvousConfig(TorchConfig):
    @property
    def backend_cls(self) -> Any:
        return _FileRendezvousBackend


def _join_process_group(config: TorchConfig, path: Path, rank: int, world_size: int) -> None:
    distributed.init_process_group(
        config.backend,
        store=distributed.FileStore(str(path), world_size),
        rank=rank,
        world_size=world_size,
        timeout=timedelta(seconds=config.timeout_s),
    )

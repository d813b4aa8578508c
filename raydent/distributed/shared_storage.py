"""The storage that the driver and all workers share: checkpoints, finished stages, the dataset."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raydent.data.dataset import Dataset, open_dataset
from raydent.distributed.ray_runtime import get_node_affinity_options, load_cluster_config
from raydent.errors import RaydentError
from raydent.records import compute_digest
from raydent.storage import Location, open_blob_store
from raydent.storage.blob_store import LocalBlobStore, Store

_PROBE_TIMEOUT_S = 60


def select_checkpoint_store(default: Store, storage: Location | None = None) -> Store:
    """Return where a command keeps its checkpoints.

    That is below `storage`, else below the bucket of a `ray up` cluster, else `default`. The name
    derives from `default`, so that the same command finds its checkpoints again.
    """
    if storage is None and load_cluster_config() and (bucket := os.environ.get("RAYDENT_BUCKET")):
        storage = f"{bucket}/checkpoints"
    if storage is None:
        return default
    return open_blob_store(
        f"{os.fspath(storage).rstrip('/')}/raydent-{compute_digest(ascii(str(default)))}"
    )


@dataclass(frozen=True)
class DatasetReference:
    """A dataset that is sent to workers by location."""

    location: str
    fingerprint: str

    def load_dataset(self) -> Dataset:
        dataset = open_dataset(self.location)
        if dataset.cohort.fingerprint != self.fingerprint:
            raise RaydentError(f"{self.location}: changed during training; repeat the command")
        return dataset


@contextmanager
def share_dataset(dataset: Dataset, store: Store) -> Iterator[DatasetReference]:
    """Yield a reference that every node can load, copying `dataset` to `store` if necessary.

    Ray must be running. Raises `RaydentError` if a node cannot access `store`.
    """
    _require_shared_store(store)
    # The nodes that an autoscaler adds later cannot be checked.
    if not load_cluster_config() and not find_nodes_without(dataset.path / "dataset.json"):
        yield DatasetReference(str(dataset.path), dataset.cohort.fingerprint)
        return
    copy = store.get_child(".raydent-dataset")
    try:
        for name in dataset.training_files:
            if isinstance(copy, LocalBlobStore):
                copy.path.mkdir(mode=0o700, exist_ok=True)
                shutil.copyfile(dataset.path / name, copy.path / name)
            else:
                copy.upload_blob(dataset.path, name)
        yield DatasetReference(str(copy), dataset.cohort.fingerprint)
    finally:
        with suppress(RaydentError):  # The next run overwrites a copy that remains.
            copy.remove_all_blobs()


def _require_shared_store(store: Store) -> None:
    if not isinstance(store, LocalBlobStore):
        return
    store.write_blob(marker_name := f".raydent-{uuid.uuid4().hex}", b"")
    try:
        addresses = find_nodes_without(store.path / marker_name)
    finally:
        store.remove_blob(marker_name)
    if addresses:
        raise RaydentError(
            f"{store} is not visible on the Ray node {addresses[0]}; pass --storage with an "
            "s3:// URI or a directory that every node mounts"
        )


def find_nodes_without(path: Path) -> list[str]:
    """Return the addresses of the nodes that can run workers and do not see `path`."""
    import ray

    driver_node_id = ray.get_runtime_context().get_node_id()
    nodes = [
        node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != driver_node_id
    ]
    check_path: Any = ray.remote(lambda path: path.exists())
    results = [
        check_path.options(**get_node_affinity_options(node["NodeID"])).remote(path)
        for node in nodes
    ]
    # A node that died in the last half minute is still listed, and never responds.
    ready, _ = ray.wait(results, num_returns=len(results), timeout=_PROBE_TIMEOUT_S)
    addresses = []
    for node, result in zip(nodes, results, strict=True):
        with suppress(ray.exceptions.RayError):
            if result in ready and not ray.get(result):
                addresses.append(node["NodeManagerAddress"])
    return addresses

"""Correct the resource requests that Ray Train sends to the autoscaler.

Each run registers its workers with one actor per cluster, Ray's autoscaling coordinator. It has no
public API, so this module depends on the Ray version that pyproject.toml pins. The coordinator
imports this module too, which therefore imports no torch.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources

type Resources = Mapping[str, float]

_COORDINATOR_NAME = "AutoscalingCoordinator"


def find_coordinator() -> Any:
    """Return the coordinator's actor handle, or None until the cluster's first run creates it."""
    try:
        return ray.get_actor(_COORDINATOR_NAME, namespace=_COORDINATOR_NAME)
    except ValueError:
        return None


def cancel_run_request(coordinator: Any, run_id: str) -> None:
    """Release the workers of the dead run `run_id`, which Ray would reserve for three minutes."""
    coordinator.cancel_request.remote(f"train-{run_id}")


def limit_requests(coordinator: Any, nodes: Sequence[Resources]) -> None:
    """Make `coordinator` request no more than fits on `nodes`, the cluster at its limit.

    It sends the sum of all runs' requests, and the autoscaler ignores a sum that does not fit.
    """
    coordinator.__ray_call__.remote(_replace_sender, partial(send_feasible_request, nodes))


def send_feasible_request(
    nodes: Sequence[Resources],
    bundles: Sequence[Resources],
    label_selectors: Sequence[dict[str, str]] | None = None,
) -> None:
    """Request those `bundles` that fit on `nodes`, earliest first, with their `label_selectors`.

    A resource that `nodes` do not list, such as memory, is left to the autoscaler.
    """
    free_nodes, indices = [dict(node) for node in nodes], []
    for index, bundle in enumerate(bundles):
        for free in free_nodes:
            if all(bundle.get(name, 0) <= amount for name, amount in free.items()):
                free.update({name: amount - bundle.get(name, 0) for name, amount in free.items()})
                indices.append(index)
                break
    request_resources(
        bundles=[dict(bundles[index]) for index in indices],
        bundle_label_selectors=[label_selectors[i] for i in indices] if label_selectors else None,
    )


def _replace_sender(coordinator: Any, send_request: Callable[..., None]) -> None:
    coordinator._send_resources_request = send_request
    coordinator._tick()

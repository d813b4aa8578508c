from pathlib import Path

import pytest

from raydent import RaydentError
from raydent.distributed.resources import ClusterResources, NodeResources
from raydent.training.config import load_settings
from raydent.tuning.search_space import ResourceRequest, SweepOptions
from raydent.tuning.sweep_file import read_sweep_file
from raydent.tuning.trial_resources import allocate_trial_resources, are_trials_small


def allocate_resources(nodes, request, is_small=True, autoscaler_nodes=(), **options):
    """Return the concurrent trials, and the cores and GPUs per worker, of a 20-trial sweep."""
    running, autoscaled = ([NodeResources(*node) for node in n] for n in (nodes, autoscaler_nodes))
    resources = allocate_trial_resources(
        ClusterResources(running, running, autoscaled),
        SweepOptions(resources=ResourceRequest(**request), **options),
        is_small,
    )
    allocation = resources.allocation
    assert allocation.use_gpu == bool(resources.gpus_per_worker)
    return resources.max_concurrent_trials, allocation.cpus_per_worker, resources.gpus_per_worker


@pytest.mark.parametrize(
    ("nodes", "resource_request", "options", "expected"),
    [
        ([(2, 0)], {}, {}, (2, 1, 0)),
        ([(16, 0)], {}, {}, (5, 3, 0)),
        ([(16, 1)], {}, {}, (4, 4, 0.25)),
        ([(16, 2)], {}, {}, (5, 3, 0.333)),
        ([(16, 8)], {}, {}, (5, 3, 1)),
        ([(2, 1)], {}, {}, (2, 1, 0.25)),
        ([(16, 1)], {}, {"max_concurrent_trials": 2}, (2, 8, 0.5)),
        ([(16, 1)], {}, {"is_small": False}, (1, 8, 1)),
        ([(16, 4)], {}, {"worker_count": 2}, (2, 4, 1)),
        ([(4, 0)], {}, {"autoscaler_nodes": [(4, 0), (8, 1), (8, 1)]}, (5, 2, 0.25)),
        ([(16, 1)], {"gpu": 0.1}, {"max_concurrent_trials": 10}, (10, 1, 0.1)),
        ([(16, 1)], {"gpu": 0.4}, {"is_small": False}, (2, 8, 0.4)),
        ([(16, 1)], {"gpu": 1}, {}, (1, 8, 1)),
        ([(16, 1)], {"gpu": 0}, {}, (5, 3, 0)),
        ([(16, 0)], {"cpu": 12}, {}, (1, 12, 0)),
        ([(16, 1)], {"cpu": 1}, {}, (4, 1, 0.25)),
        ([(6, 2), (6, 2)], {"cpu": 8, "gpu": 2}, {"worker_count": 2}, (1, 4, 1)),
    ],
)
def test_cluster_is_divided_among_trials(nodes, resource_request, options, expected):
    assert allocate_resources(nodes, resource_request, **options) == expected


@pytest.mark.parametrize(
    ("nodes", "resource_request", "options", "message"),
    [
        ([(8, 0)], {"gpu": 0.5}, {}, "gpu=0.5, but the cluster has no usable GPU"),
        ([(8, 0), (8, 0)], {"cpu": 9}, {}, "cpu=9 with --workers=1 exceeds the cluster limit"),
        ([(8, 2)], {"gpu": 2}, {}, "gpu=2 does not match --workers=1"),
        ([(8, 2)], {"gpu": 0.5}, {"worker_count": 2}, "gpu=0.5 does not match --workers=2"),
        ([(8, 0)], {"cpu": 3}, {"worker_count": 2}, "cpu=3 is not a multiple of --workers=2"),
        ([(8, 1)], {}, {"worker_count": 2}, "--workers=2 exceeds the cluster limit of 1 "),
        ([(8, 1)], {}, {"max_concurrent_trials": 5}, "limit of 4 concurrent trials .*gpu=0.25"),
    ],
)
def test_unschedulable_request_is_rejected(nodes, resource_request, options, message):
    with pytest.raises(RaydentError, match=message):
        allocate_resources(nodes, resource_request, **options)


@pytest.mark.parametrize(
    ("name", "preset", "expected"),
    [("joint", "quick", True), ("joint", "full", True), ("autoencoder", "paper", False)],
)
def test_builtin_sweeps_of_default_networks_are_small(name, preset, expected):
    assert are_trials_small(read_sweep_file(Path(name), load_settings(preset))[0], 2) == expected


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ({"unet.width": [8, 256]}, False),
        ({"vfnet.training.batch": {"low": 8, "high": 1024}}, False),
        ({"translator": ["ddib", "cyclegan", "age"]}, True),
    ],
)
def test_largest_trial_decides_whether_trials_are_small(make_sweep_settings, space, expected):
    assert are_trials_small(make_sweep_settings(space), 2) == expected

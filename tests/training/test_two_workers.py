import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.training import two_workers


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def worker_results(request, dataset, tiny_config, tmp_path_factory):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")
    directory = tmp_path_factory.mktemp("steps")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    arguments = request.param, dataset.path, tiny_config, directory
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", two_workers.__name__, rank, *arguments],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        )
        for rank in "01"
    ]
    try:
        assert [worker.wait(900) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(directory / f"{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("network", two_workers.NETWORKS)
def test_two_worker_step_matches_single_worker_step(worker_results, network):
    (losses, gradients, buffers), (expected_losses, expected_gradients, expected_buffers) = (
        worker_results[0][network]
    )
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    actual, expected = (
        torch.cat([g.flatten() for g in tensors]) for tensors in (gradients, expected_gradients)
    )
    error = (actual - expected).norm() / expected.norm()
    print(f"{network}: relative error {error:.1e}")
    assert error < 1e-3
    torch.testing.assert_close(buffers, expected_buffers, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("network", two_workers.NETWORKS)
def test_workers_have_identical_state(worker_results, network):
    torch.testing.assert_close(
        worker_results[0][network][0], worker_results[1][network][0], rtol=0, atol=0
    )

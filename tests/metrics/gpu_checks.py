"""Run by `test_gpu.py` in a subprocess, on a GPU or under Triton's interpreter."""

import numpy as np
import pytest
import torch

from raydent import metrics
from raydent.metrics import auction_constants, solver_selection
from raydent.metrics.gpu import solver
from raydent.metrics.loss import compute_emd_loss
from raydent.metrics.point_cloud_batch import PointCloudBatch, is_tensor, validate_clouds
from tests.metrics import naive

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EDGE_CASES = naive.generate_edge_cases(
    300 if DEVICE.type == "cuda" else 4
)  # the interpreter is very slow


@pytest.fixture(autouse=True)
def force_triton_kernels(monkeypatch):
    monkeypatch.setattr(
        PointCloudBatch, "on_gpu", property(lambda clouds: is_tensor(clouds.points))
    )
    if DEVICE.type == "cpu":
        monkeypatch.setattr(solver_selection, "supports_triton", lambda device: True)
    assert solver_selection.supports_triton(DEVICE)


def create_tensors(clouds):
    return [torch.tensor(cloud, device=DEVICE, requires_grad=True) for cloud in clouds]


def compute_bounds(a, b, metric, cutoff):
    gpu_solver = solver.GpuSolver(validate_clouds(a, "a"), validate_clouds(b, "b"), metric, DEVICE)
    return gpu_solver.compute_bounds(np.zeros((1, 2), int), np.array([cutoff]), 0.01)[0]


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_match_brute_force(case):
    a, b = EDGE_CASES[case]
    chamfer, emd = naive.compute_chamfer(a, b), naive.compute_emd(a, b)
    naive.assert_chamfer(metrics.chamfer(*create_tensors([a, b])).item(), a, b)
    naive.assert_certified(metrics.emd(*create_tensors([a, b])).item(), emd)
    assert compute_bounds(a, b, "cd", 0.0)[0] <= chamfer
    assert compute_bounds(a, b, "emd", 0.0)[0] <= emd


def test_chamfer_is_exact_across_blocks():
    a, b = naive.generate_domes(1, 257)[0], naive.generate_domes(1, 35, seed=1)[0]
    exact = naive.compute_chamfer(a, b)
    assert metrics.chamfer(*create_tensors([a, b])).item() == pytest.approx(exact)
    assert 0.999 * exact < compute_bounds(a, b, "cd", 0.0)[0] <= exact


def test_auction_certifies_bounds_without_cpu_solver(monkeypatch):
    monkeypatch.delattr(solver, "CpuSolver")
    a, b = naive.generate_domes(2, 19)
    exact = naive.compute_emd(a, b)
    lower, upper = compute_bounds(a, b, "emd", np.inf)
    assert lower <= exact <= upper <= 1.01 * lower
    lower, _ = compute_bounds(a, b, "emd", 0.9 * exact)
    assert 0.9 * exact <= lower <= exact


def test_auction_falls_back_to_cpu_at_bid_limit(monkeypatch):
    monkeypatch.setattr(auction_constants, "MAX_BIDS_PER_POINT", 1)
    a, b = naive.generate_domes(2, 12)
    naive.assert_certified(metrics.emd(*create_tensors([a, b])).item(), naive.compute_emd(a, b))
    naive.assert_certified(compute_bounds(a, b, "emd", np.inf)[1], naive.compute_emd(a, b))


@pytest.mark.parametrize("distance", [metrics.chamfer, metrics.emd])
@pytest.mark.parametrize("lengths", [(5, 1, 3), (4, 2, 3)])
def test_ragged_values_and_gradients_match_cpu(distance, lengths, monkeypatch):
    a = [
        cloud[:length] for cloud, length in zip(naive.generate_domes(3, 5), (5, 1, 3), strict=True)
    ]
    b = [
        cloud[:length] for cloud, length in zip(naive.generate_domes(3, 5, 1), lengths, strict=True)
    ]

    def compute_values_and_gradients():
        leaves = create_tensors(a), create_tensors(b)
        values = distance(*leaves)
        return values, torch.autograd.grad(values.sum(), [*leaves[0], *leaves[1]])

    on_gpu = compute_values_and_gradients()
    monkeypatch.setattr(PointCloudBatch, "on_gpu", False)
    torch.testing.assert_close(on_gpu, compute_values_and_gradients())


def test_emd_loss_is_within_its_tolerance():
    a, b = np.split(naive.generate_domes(4, 2048 if DEVICE.type == "cuda" else 7), 2)
    losses = compute_emd_loss(*create_tensors([a, b]), 0.01)
    for loss, first, second in zip(losses.tolist(), a, b, strict=True):
        naive.assert_certified(loss, naive.compute_emd(first, second))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_emd_loss_of_a_diverged_cloud_is_nan():
    a, b = np.split(naive.generate_domes(4, 5), 2)
    a[0, 0, 0] = np.nan
    assert compute_emd_loss(*create_tensors([a, b]), 0.01).isnan().tolist() == [True, False]


def test_set_scores_match_brute_force():
    generated, reference = np.split(naive.generate_domes(5, 4), [2])
    expected = naive.compute_set_scores("cd", generated, reference) | naive.compute_set_scores(
        "emd", generated, reference
    )
    assert metrics.generative(*create_tensors([generated, reference])) == pytest.approx(
        expected, rel=0.01
    )

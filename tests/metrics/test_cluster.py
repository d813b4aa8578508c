import pytest

from raydent import metrics
from raydent.distributed.ray_runtime import open_ray_session
from raydent.metrics import ray_solver
from raydent.metrics.cpu import solver
from tests.metrics import naive


def test_only_large_jobs_are_distributed(monkeypatch):
    generated, reference = naive.generate_domes(16, 64).reshape(2, 8, 64, 3)
    expected = metrics.generative(generated, reference)
    local_calls, solve = [], solver._solve_chamfer
    monkeypatch.setattr(
        solver, "_solve_chamfer", lambda *pair: local_calls.append(1) or solve(*pair)
    )
    # Any cluster then has more idle cores than this process has threads.
    monkeypatch.setattr(ray_solver, "get_thread_count", lambda: 0)
    with open_ray_session():
        values = metrics.chamfer(generated, reference)
        assert len(local_calls) == 8
        monkeypatch.setattr(ray_solver, "POINTS_PER_TASK", 256)
        assert metrics.chamfer(generated, reference).tolist() == values.tolist()
        assert len(local_calls) == 8
        assert metrics.generative(generated, reference) == pytest.approx(expected, rel=1e-12)

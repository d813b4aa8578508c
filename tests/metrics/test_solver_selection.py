import os
import subprocess
import sys

import pytest
import torch

from raydent.metrics import solver_selection


def test_failed_probe_warns_once_and_disables_the_kernels(monkeypatch):
    probe = pytest.importorskip("raydent.metrics.gpu.probe")

    def raise_compiler_error(device):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(probe, "launch_probe_kernel", raise_compiler_error)
    solver_selection.supports_triton.cache_clear()
    try:
        with pytest.warns(RuntimeWarning, match="Failed to find C compiler") as caught:
            results = [solver_selection.supports_triton(torch.device("cuda")) for _ in range(2)]
    finally:
        solver_selection.supports_triton.cache_clear()
    assert (results, len(caught)) == ([False, False], 1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
def test_cuda_tensors_work_without_a_c_compiler(tmp_path):
    program = """
import torch
from raydent import metrics
from raydent.networks.pointnet import PointNetClassifier

points = torch.rand(2, 512, 3, device="cuda")
assert PointNetClassifier(2, thinning=8, point_count=512).cuda()(points).isfinite().all()
print(metrics.chamfer(points, points).sum().item())
"""
    environment = {name: value for name, value in os.environ.items() if name != "CC"}
    environment |= {"PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "0.0\n", result.stderr
    assert "Triton cannot run on cuda:0" in result.stderr

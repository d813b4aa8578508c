import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

if os.environ.get("CI") != "true":
    pytest.importorskip("triton")

import triton
from triton.backends.compiler import GPUTarget

from raydent.metrics.gpu import kernels
from raydent.metrics.gpu.solver import get_launch_options

PAIR_SIGNATURE = {"a": "*fp32", "b": "*fp32", "pairs": "*i64", "frames": "*fp32"}
AUCTION_SIGNATURE = {"cutoffs": "*fp32", "bounds": "*fp32", "assignment": "*i64"}
AUCTION_SIGNATURE |= {"tolerance": "fp32", "bids_per_point": "i32"}


def test_kernels_agree_with_brute_force():
    # Triton picks its interpreter on import, and torch may have imported it already.
    environment = os.environ | {"TRITON_INTERPRET": "0" if torch.cuda.is_available() else "1"}
    tests = Path(__file__).parents[1]
    checks = tests / "metrics/gpu_checks.py", tests / "networks/grouping_checks.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("kernel", "arguments", "constants"),
    [
        (kernels.find_nearest_indices, {"nearest_indices": "*i64"}, {"BLOCK": 256}),
        (kernels.compute_chamfer_lower_bound, {"sums": "*fp64"}, {"BLOCK": 2048}),
        (kernels.run_auction, AUCTION_SIGNATURE, {"BLOCK": 2048, "MATCHING": False}),
        (kernels.run_auction, AUCTION_SIGNATURE, {"BLOCK": 32, "MATCHING": True}),
    ],
)
def test_kernels_compile_for_an_h100(kernel, arguments, constants, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = PAIR_SIGNATURE | arguments | dict.fromkeys(constants, "constexpr")
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants),
        target=GPUTarget("cuda", 90, 32),
        options=get_launch_options(constants["BLOCK"]),
    )
    assert compiled.asm["cubin"]

"""The smallest kernel, which shows whether Triton can compile and launch on a device."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_one(output: tl.tensor) -> None:
    tl.store(output, 1.0)


def launch_probe_kernel(device: torch.device) -> None:
    """Raise whatever Triton raises if it cannot build or launch a kernel on `device`."""
    with torch.cuda.device(device):
        _store_one[(1,)](torch.empty(1, device=device))

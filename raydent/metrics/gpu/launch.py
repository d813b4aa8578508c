"""Launch a Triton kernel on the device of its first argument."""

from contextlib import nullcontext
from typing import Any

import torch


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """`options` are the kernel's constants and Triton's compile options."""
    first_tensor = arguments[0]
    with torch.cuda.device(first_tensor.device) if first_tensor.is_cuda else nullcontext():
        kernel[grid](*arguments, **options)

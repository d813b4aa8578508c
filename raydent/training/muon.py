"""Muon (Jordan et al., 2024): momentum, orthogonalized for each layer's matrix.

`torch.optim.Muon` takes neither convolutions nor vectors, and multiplies in bfloat16, which most
CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_MATRIX_MOMENTUM = 0.95
_MIN_MATRIX_ROWS = 8  # Vectors, and layers with fewer outputs, keep AdamW's update.


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with each singular value moved to about 1, by five Newton-Schulz steps."""
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    is_tall = matrix.shape[0] > matrix.shape[1]
    result = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result.T if is_tall else result


class Muon(torch.optim.AdamW):
    """AdamW, except for matrices. Their updates have AdamW's usual RMS, so one rate serves both."""

    def __init__(self, parameters: Iterable[Tensor], **options: Any) -> None:
        super().__init__(parameters, fused=True, **options)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weights. The matrices' gradients are hidden from AdamW, which skips them."""
        (group,), hidden_gradients = self.param_groups, {}
        for weight in group["params"]:
            if weight.grad is None or weight.dim() < 2 or len(weight) < _MIN_MATRIX_ROWS:
                continue
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            self.state[weight].setdefault("step", weight.new_zeros(()))  # AdamW's loader needs it.
            momentum.lerp_(weight.grad, 1 - _MATRIX_MOMENTUM)
            update = orthogonalize_matrix(weight.grad.lerp(momentum, _MATRIX_MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(
                update.reshape_as(weight), alpha=group["lr"] * 0.2 * max(update.shape) ** 0.5
            )
            hidden_gradients[weight], weight.grad = weight.grad, None
        super().step()
        for weight, gradient in hidden_gradients.items():
            weight.grad = gradient

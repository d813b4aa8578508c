"""Fixed-step solvers for dy/dt = vector_field(y, t), along ascending or descending `times`."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

VectorField = Callable[[Tensor, float], Tensor]


def solve_euler(vector_field: VectorField, y: Tensor, times: Sequence[float]) -> Tensor:
    """Return y at `times[-1]`. With t the noise level, this is DDIM (arXiv:2010.02502)."""
    for start, end in pairwise(times):
        y = y + (end - start) * vector_field(y, start)
    return y


def solve_rk4(vector_field: VectorField, y: Tensor, times: Sequence[float]) -> Tensor:
    """Return y at `times[-1]` by the classical Runge-Kutta method: four evaluations per step."""
    for start, end in pairwise(times):
        h = end - start
        k1 = vector_field(y, start)
        k2 = vector_field(y + h / 2 * k1, start + h / 2)
        k3 = vector_field(y + h / 2 * k2, start + h / 2)
        k4 = vector_field(y + h * k3, end)
        y = y + h / 6 * (k1 + 2 * (k2 + k3) + k4)
    return y


def solve_adams_bashforth(vector_field: VectorField, y: Tensor, times: Sequence[float]) -> Tensor:
    """Return y at the last of the equally spaced `times`: second order, one evaluation per step."""
    previous = None
    for start, end in pairwise(times):
        velocity = vector_field(y, start)
        y = y + (end - start) * (velocity if previous is None else 1.5 * velocity - 0.5 * previous)
        previous = velocity
    return y

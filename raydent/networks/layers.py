"""Layers and functions that several networks share."""

import hashlib
import math
from collections.abc import Callable, Collection
from itertools import pairwise

import torch
from torch import Tensor, nn

from raydent.geometry.radial_map import PROJECTION_HALF_WIDTH
from raydent.networks.tensor_types import PointEncodings, Points


def build_mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Return linear layers of the given `widths`, with `activation` after all but the last."""
    layers = [(nn.Linear(a, b), activation()) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class CoordinateLinear(nn.Linear):
    """Stays in float32 under autocast, because bfloat16 rounds 8 mm to 0.06 mm steps."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


def zero_init_last_layer(network: nn.Sequential) -> nn.Sequential:
    """Zero the last layer in place, so that `network` initially outputs zero."""
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


def compute_fourier_features(values: Tensor, frequencies: Tensor) -> Tensor:
    """Return the sines and cosines of `values @ frequencies`, concatenated."""
    angles = values @ frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def project_to_map(points: Points) -> PointEncodings:
    """Return the coordinates of `points` on the spherical chart, differentiably."""
    radius = points.norm(dim=-1, keepdim=True)
    return (
        points[..., :2]
        * (2 / (radius * (radius + points[..., 2:]) + 1e-9)).sqrt()
        / PROJECTION_HALF_WIDTH
    )


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """Return the rows of (B, N, C) `values` at the (B, ...) `index` into N."""
    offsets = torch.arange(len(values), device=index.device) * values.shape[1]
    flat = (index.flatten(1) + offsets[:, None]).flatten()
    return values.flatten(0, 1).index_select(0, flat).unflatten(0, index.shape)


def hash_weights(module: nn.Module, names: Collection[str] | None = None) -> str:
    """Return the SHA-256 hex digest of the parameters and buffers of `module`, or of `names`."""
    digest = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        if names is None or name in names:
            digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def compute_student_t_nll(errors: Tensor, scale: float) -> Tensor:
    """Return the negative log density of `errors` under Student's t with 3 degrees of freedom."""
    return 2 * torch.log1p((errors / scale) ** 2 / 3) + math.log(scale * math.pi * 3**0.5 / 2)


def compute_standard_normal_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return the KL divergence of a diagonal Gaussian from N(0, I), summed over the last axis."""
    return (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=-1) / 2


def extract_detail(fields: Tensor) -> Tensor:
    """Return `fields` minus their 3 x 3 binomial blur."""
    padded = nn.functional.pad(fields, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return fields - (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16

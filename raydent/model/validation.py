"""Consistency checks on stored weights, which replace checksums for format 1."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from raydent.model.pipeline import TranslationPipeline

# One 512-byte disk sector. Training never zeroes that many consecutive random initial weights.
_MAX_ZERO_RUN = 128
# The template and the autoencoder's mean are averages of the same cohort's training teeth.
_MAX_MEAN_OFFSET_MM = 0.5
_INVERSE_PAIRS = (
    ("autoencoder.synthesis", "autoencoder.analysis"),
    ("translator.axes", "translator.inverse"),
)


def require_finite_weights(weights: Mapping[str, Tensor]) -> None:
    """Raise `ValueError` naming the first tensor that holds NaN or infinity."""
    for name, tensor in weights.items():
        # The age bridge pads its table of ages with infinity.
        if tensor.isnan().any() or (tensor.isinf().any() and name != "translator.centres"):
            raise ValueError(f"weights.safetensors: {name} has values that are not finite")


def require_consistent_weights(
    weights: Mapping[str, Tensor], untrained: TranslationPipeline
) -> None:
    """Raise `ValueError` if `weights` are partly zeroed, or do not match `untrained`'s template."""
    for name, initial in untrained.named_parameters():
        if initial.all() and _get_longest_zero_run(weights[name]) >= _MAX_ZERO_RUN:
            raise ValueError(f"weights.safetensors: part of {name} is zeroed")
    for left, right in _INVERSE_PAIRS:
        if left in weights:
            product = weights[left].double() @ weights[right].double()
            # Axes beyond the number of cells inside the border are unused, and zero on both sides.
            is_used = weights[left].any(dim=1) | weights[right].any(dim=0)
            if not torch.allclose(product, is_used.double().diag(), atol=0.02):
                raise ValueError(f"weights.safetensors: {left} is not the inverse of {right}")
    if "autoencoder.analysis" in weights:
        template = untrained.template
        region = weights["autoencoder.analysis"].any(dim=1).numpy()
        offsets_mm = np.abs(weights["autoencoder.mean"].numpy() - template.radii.ravel())
        if (region != template.region_mask.ravel()).any() or offsets_mm.max() > _MAX_MEAN_OFFSET_MM:
            raise ValueError("template.safetensors and weights.safetensors do not match")


def _get_longest_zero_run(tensor: Tensor) -> int:
    nonzero_indices = np.flatnonzero(np.r_[1, tensor.numpy().ravel(), 1])
    return int(np.diff(nonzero_indices).max()) - 1

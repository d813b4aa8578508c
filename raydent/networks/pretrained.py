"""Copy what a network has learned into another of the same architecture, for `--init-from`."""

from collections.abc import Sequence

import torch
from torch import nn

# For each domain of the new dataset, the index of the pretrained model's domain, or None.
type DomainIndices = Sequence[int | None]


@torch.no_grad()
def copy_learned_weights(
    target: nn.Module, source: nn.Module, excluded: tuple[str, ...] = ()
) -> None:
    """Copy the parameters and the running statistics of batch norms; other buffers are kept.

    Names that start with one of `excluded` are skipped. Raises `ValueError` if a shape differs.
    """
    names = [name for name, _ in target.named_parameters()]
    for prefix, module in target.named_modules():
        if getattr(module, "track_running_stats", False):
            names += [name for name, _ in module.named_buffers(prefix)]
    target_state, source_state = target.state_dict(), source.state_dict()
    for name in names:
        if name.startswith(excluded):
            continue
        if name not in source_state or source_state[name].shape != target_state[name].shape:
            raise ValueError(f"the shape of {name} depends on the dataset")
        target_state[name].copy_(source_state[name])

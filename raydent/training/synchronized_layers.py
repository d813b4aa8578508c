"""Make batch norm and dropout on a worker's shard equal their result on the global batch.

torch's SyncBatchNorm needs a GPU, and has no second derivative for the critics' gradient penalty.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import functional_collectives

from raydent.training.process_group import DistributedContext


def find_synchronized_layers(module: nn.Module, context: DistributedContext) -> list[nn.Module]:
    """Return the dropout layers of `module` and, with several workers, its batch norm layers."""
    layer_types = (nn.Dropout, nn.BatchNorm1d) if context.world_size > 1 else nn.Dropout
    return [layer for layer in module.modules() if isinstance(layer, layer_types)]


@contextmanager
def synchronize_layers(
    layers: Sequence[nn.Module],
    context: DistributedContext,
    batch_size: int,
    generator: torch.Generator,
) -> Iterator[None]:
    """Temporarily replace the training forward pass of `layers`.

    `batch_size` is the global batch size. All workers must seed `generator` identically.
    """
    for layer in layers:
        if isinstance(layer, nn.Dropout):
            layer.forward = partial(_apply_dropout, layer.p, context, batch_size, generator)  # type: ignore
        else:
            layer.forward = partial(_apply_batch_norm, layer, context)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _apply_dropout(
    rate: float,
    context: DistributedContext,
    batch_size: int,
    generator: torch.Generator,
    input: Tensor,
) -> Tensor:
    """`input` holds this worker's shard of one batch, or of several concatenated batches."""
    shard = slice(context.rank, None, context.world_size)
    shape = (len(input) // len(range(batch_size)[shard]), batch_size, *input.shape[1:])
    keep_mask = torch.rand(shape, generator=generator, device=input.device)[:, shard] >= rate
    return input * keep_mask.flatten(0, 1) / (1 - rate)


def _apply_batch_norm(layer: Any, context: DistributedContext, input: Tensor) -> Tensor:
    rows = input.movedim(1, -1).to(torch.promote_types(input.dtype, torch.float32))
    variance, mean = torch.var_mean(rows.flatten(0, -2), dim=0, correction=0)
    # In double precision, E[x^2] - E[x]^2 is accurate enough, so one all-reduce suffices.
    local_moments = torch.stack([torch.ones_like(mean), mean, variance + mean.double().square()])
    # This all-reduce is differentiable to every order.
    weighted = local_moments * (rows.numel() // len(mean))
    count, first_moment, second_moment = functional_collectives.all_reduce(
        weighted, "sum", list(range(context.world_size))
    )
    mean = first_moment / count
    variance = second_moment / count - mean.square()
    with torch.no_grad():
        layer.num_batches_tracked += 1
        layer.running_mean.lerp_(mean.to(rows), layer.momentum)
        layer.running_var.lerp_((variance * count / (count - 1)).to(rows), layer.momentum)
    scale = layer.weight * (variance + layer.eps).rsqrt().to(rows)
    return torch.addcmul(layer.bias, rows - mean.to(rows), scale).to(input.dtype).movedim(-1, 1)

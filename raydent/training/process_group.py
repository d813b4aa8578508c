"""The process group of the workers that train one network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

# A stage broadcasts its initial weights, and batch norm computes its buffers over all workers.
DDP_OPTIONS: dict[str, Any] = {"init_sync": False, "broadcast_buffers": False}


def _wrap_in_ddp(module: nn.Module) -> nn.Module:
    return DistributedDataParallel(module, **DDP_OPTIONS)


@dataclass(frozen=True)
class DistributedContext:
    """One worker's rank, device and collective operations. The default is a single CPU worker."""

    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # Wraps a module in DistributedDataParallel. Under Ray Train this is `prepare_model`.
    wrap_module: Callable[[nn.Module], nn.Module] = _wrap_in_ddp

    def all_reduce_sum(self, values: Tensor) -> Tensor:
        """Sum `values` over the workers, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def broadcast_object[T](self, value: T) -> T:
        """Return rank 0's `value` on every worker."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def broadcast_parameters(self, module: nn.Module) -> None:
        """Copy rank 0's weights to `module`: the signs of eigenvectors can differ by worker."""
        for tensor in module.state_dict().values() if self.world_size > 1 else ():
            distributed.broadcast(tensor, 0)

"""What a network gives the training loop: losses to minimize and validation metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from raydent.networks.sharded_rng import ShardedRng

# Takes the step's random number generator and the training progress, from 0 to 1.
LossFunction = Callable[[ShardedRng, Tensor], Tensor]


@dataclass(frozen=True)
class OptimizerUpdate:
    """An optimizer updates `module` to minimize `loss_function`, `repeat_count` times per step."""

    module: nn.Module
    loss_function: LossFunction
    repeat_count: int = 1


@dataclass(frozen=True)
class ValidationMetric:
    """The validation loss of `module`, averaged over `batch_count` batches of `batch_size`."""

    module: nn.Module
    loss_function: LossFunction
    batch_size: int
    batch_count: int = 1
    min_improvement: float = 0  # A smaller gain over the untrained module is treated as noise.


@dataclass(frozen=True)
class TrainingObjective:
    """The updates that train `module`. Each validated submodule ends with its best weights."""

    module: nn.Module
    updates: Sequence[OptimizerUpdate]
    validation_metrics: Mapping[str, ValidationMetric]
    is_capturable: bool = False  # No loss synchronizes with the host, so CUDA graphs can be used.

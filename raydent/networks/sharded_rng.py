"""The random numbers of one training step."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor


class ShardedRng(ABC):
    """Every worker samples for the global batch and keeps its shard.

    A step therefore depends only on the seed and the step index: not on `world_size`, nor on
    whether the run was interrupted.
    """

    def __init__(self, batch_size: int, rank: int, world_size: int) -> None:
        self._batch_size, self._shard = batch_size, slice(rank, None, world_size)
        self.shard_size = len(range(batch_size)[self._shard])

    def sample_rows(self, rows: Tensor) -> Tensor:
        """Return this worker's shard of a batch of `rows`. None repeats until all are used."""
        indices = self._draw_distinct(len(rows), min(self._batch_size, len(rows)))
        if len(indices) < self._batch_size:
            indices = indices.repeat(self._batch_size // len(indices) + 1)[: self._batch_size]
        return rows[indices[self._shard]]

    def sample_normal(self, *shape: int) -> Tensor:
        """Return standard normal samples of shape (`shard_size`, *`shape`)."""
        return self._draw_normal((self._batch_size, *shape))[self._shard]

    def sample_uniform(self, *shape: int) -> Tensor:
        """Return samples from [0, 1) of shape (`shard_size`, *`shape`)."""
        return self._draw_uniform((self._batch_size, *shape))[self._shard]

    @abstractmethod
    def sample_offset(self, upper_bound: int) -> Tensor:
        """Return one integer in [0, `upper_bound`), identical on all workers."""

    @abstractmethod
    def sample_subset(self, population_size: int, count: int) -> Tensor:
        """Return `count` distinct indices below `population_size`, identical on all workers."""

    @abstractmethod
    def _draw_distinct(self, population_size: int, count: int) -> Tensor: ...

    @abstractmethod
    def _draw_normal(self, shape: tuple[int, ...]) -> Tensor: ...

    @abstractmethod
    def _draw_uniform(self, shape: tuple[int, ...]) -> Tensor: ...


class CpuShardedRng(ShardedRng):
    """Draws with numpy, which samples without replacement in time independent of the population."""

    def __init__(
        self, key: tuple[int, ...], batch_size: int, rank: int = 0, world_size: int = 1
    ) -> None:
        super().__init__(batch_size, rank, world_size)
        self._rng = np.random.default_rng(key)

    def sample_offset(self, upper_bound: int) -> Tensor:
        return torch.tensor(self._rng.integers(upper_bound))

    def sample_subset(self, population_size: int, count: int) -> Tensor:
        return torch.from_numpy(self._rng.permutation(population_size)[:count])

    def _draw_distinct(self, population_size: int, count: int) -> Tensor:
        return torch.from_numpy(self._rng.choice(population_size, count, replace=False))

    def _draw_normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(self._rng.standard_normal(shape, np.float32))

    def _draw_uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(self._rng.random(shape, np.float32))


class DeviceShardedRng(ShardedRng):
    """Draws on the device of `generator`, which the caller seeds, without synchronizing."""

    def __init__(
        self, generator: torch.Generator, batch_size: int, rank: int = 0, world_size: int = 1
    ) -> None:
        super().__init__(batch_size, rank, world_size)
        self._generator, self._device = generator, generator.device

    def sample_offset(self, upper_bound: int) -> Tensor:
        return torch.randint(upper_bound, (), generator=self._generator, device=self._device)

    def sample_subset(self, population_size: int, count: int) -> Tensor:
        return self._draw_distinct(population_size, count)

    def _draw_distinct(self, population_size: int, count: int) -> Tensor:
        # The sort is stable so that all workers order tied keys alike.
        return self._draw_uniform((population_size,)).argsort(stable=True)[:count]

    def _draw_normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def _draw_uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._device)

"""Select rows of a dataset, and load them as batches of tensors."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from raydent.data.dataset import STORED_POINT_COUNT, Dataset
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Points, Positions, RadialMaps

INFERENCE_BATCH_SIZE = 16  # For passes without gradients.
MAX_RESIDENT_FRACTION = 0.25  # Of free GPU memory. The rest is for activations.
_UPLOAD_CHUNK_ROWS = 256


type MapName = Literal["radii", "fine_radii"]
MAP_NAMES: tuple[MapName, ...] = ("radii", "fine_radii")


class CrownBatch(NamedTuple):
    """A batch of aligned, cropped teeth, in mm. A map that was not requested has no cells."""

    radii: RadialMaps
    points: Points  # In random order.
    fine_radii: RadialMaps
    positions: Positions

    @classmethod
    def from_arrays(
        cls,
        radii: ArrayLike,
        points: ArrayLike,
        fine_radii: ArrayLike,
        positions: ArrayLike,
        device: torch.device | str = "cpu",
    ) -> Self:
        """Copy the arrays to `device`: `positions` as int64, and the others as float32."""
        arrays = [np.array(array, np.float32) for array in (radii, points, fine_radii)]
        arrays.append(np.array(positions, np.int64))
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))


def split_train_validation(
    dataset: Dataset, domain: str | None = None
) -> tuple[IndexArray, IndexArray]:
    """Return the training and validation rows of `domain`, or of all teeth if it is None.

    If the validation split is empty, every sixth training patient is held out instead.
    """
    train, validation = dataset.get_rows("train", domain), dataset.get_rows("val", domain)
    if len(validation):
        return train, validation
    is_held_out = np.isin(
        dataset.patient_indices[train], np.unique(dataset.patient_indices[train])[::6]
    )
    return (train, train) if is_held_out.all() else (train[~is_held_out], train[is_held_out])


def upload_row_indices(rows: Iterable[IndexArray], device: torch.device) -> list[Tensor]:
    """Copy each array in `rows` to `device`, so that training steps need no transfer."""
    return [torch.tensor(indices).to(device) for indices in rows]


def load_crown_batch(
    dataset: Dataset,
    rows: IndexArray,
    point_count: int,
    device: torch.device | str,
    offset: int = 0,
    map_names: Collection[MapName] = MAP_NAMES,
) -> CrownBatch:
    """Load `rows` with `map_names` and `point_count` points, starting at point index `offset`.

    Points are stored shuffled, so any contiguous slice is an unbiased sample.
    """
    radii, fine_radii = (maps[rows] for maps in _select_maps(dataset, map_names))
    points = dataset.points[rows, offset : offset + point_count]
    return CrownBatch.from_arrays(radii, points, fine_radii, dataset.positions[rows], device)


def _select_maps(dataset: Dataset, map_names: Collection[MapName]) -> list[FloatArray]:
    """Return the radii and the fine radii, each without cells unless it is in `map_names`."""
    return [
        getattr(dataset, name) if name in map_names else dataset.radii[:, :0, :0]
        for name in MAP_NAMES
    ]


class CrownLoader:
    """Samples training batches with the maps `map_names` and slices of `point_count` points.

    Those arrays, and no others, stay on an accelerator if they fit.
    """

    def __init__(
        self,
        dataset: Dataset,
        point_count: int,
        device: torch.device,
        map_names: Collection[MapName] = MAP_NAMES,
    ) -> None:
        self._dataset, self._point_count, self._device = dataset, point_count, device
        self._map_names = map_names
        points = dataset.points if point_count else dataset.points[:, :0]
        arrays = [*_select_maps(dataset, map_names), points]
        self.is_resident = _has_free_memory(device, sum(array.nbytes for array in arrays))
        if self.is_resident:
            self._radii, self._fine_radii, self._points = (_upload_array(a, device) for a in arrays)
            self._positions = torch.tensor(dataset.positions).to(device)
            self._columns = torch.arange(point_count, device=device)

    def sample_crowns(self, rows: Tensor, rng: ShardedRng) -> CrownBatch:
        """Return the teeth at `rows`, a device tensor. Synchronizes unless `is_resident`."""
        offset = rng.sample_offset(STORED_POINT_COUNT - self._point_count + 1)
        if self.is_resident:
            points = (
                self._points[rows[:, None], offset + self._columns]
                if self._point_count
                else self._points[rows]
            )
            return CrownBatch(
                self._radii[rows], points, self._fine_radii[rows], self._positions[rows]
            )
        host_rows = rows.cpu().numpy()
        return load_crown_batch(
            self._dataset, host_rows, self._point_count, self._device, int(offset), self._map_names
        )


def _has_free_memory(device: torch.device, byte_count: int) -> bool:
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return byte_count <= MAX_RESIDENT_FRACTION * free_bytes
    return device.type != "cpu"  # CPU workers share the memory map.


def _upload_array(array: FloatArray, device: torch.device) -> Tensor:
    """Copy in chunks, so that the host never holds a second copy of a memory-mapped `array`."""
    tensor = torch.empty(array.shape, device=device)
    for start in range(0, len(array), _UPLOAD_CHUNK_ROWS):
        rows = slice(start, start + _UPLOAD_CHUNK_ROWS)
        tensor[rows].copy_(torch.tensor(array[rows]))
    return tensor


def iterate_crown_batches(
    dataset: Dataset, rows: IndexArray, point_count: int, device: torch.device | str
) -> Iterator[CrownBatch]:
    """Yield `rows` in order, in batches of `INFERENCE_BATCH_SIZE`."""
    for start in range(0, len(rows), INFERENCE_BATCH_SIZE):
        yield load_crown_batch(
            dataset, rows[start : start + INFERENCE_BATCH_SIZE], point_count, device
        )

"""Clouds from the caller, validated once on entry."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from raydent.errors import RaydentError

Array = NDArray[Any]
Metric = Literal["cd", "emd"]

_MAX_COORDINATE = 1e100  # squares and their sums must stay finite


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor. Does not import torch."""
    # A caller with a tensor has already imported torch; callers with arrays must not pay for it.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@dataclass(frozen=True)
class PointCloudBatch:
    """Validated point clouds, zero-padded to one length."""

    points: Any  # (B, N, 3), an array or a tensor; zeros beyond each cloud's length
    lengths: Array
    is_unbatched: bool = False  # given as (N, 3), so the result has no batch axis

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def on_gpu(self) -> bool:
        """Whether `points` is a CUDA tensor."""
        return is_tensor(self.points) and self.points.is_cuda

    def as_array(self) -> Array:
        """`points` as a C-contiguous, writable float64 array on the host."""
        points = self.points.detach().cpu().double() if is_tensor(self.points) else self.points
        return np.require(np.asarray(points), np.float64, ["C", "W"])


def validate_metric(metric: Any) -> Metric:
    """Return `metric`. Raises RaydentError unless it is "cd" or "emd"."""
    if metric not in ("cd", "emd"):
        raise RaydentError(f'metric must be "cd" or "emd", not {metric!r}')
    return metric


def validate_clouds(value: Any, name: str) -> PointCloudBatch:
    """Convert (N, 3), (B, N, 3), a list of clouds of any sizes, or pytorch3d's `Pointclouds`.

    Raises RaydentError, naming the argument `name`, for empty, non-finite or misshapen input.
    """
    if hasattr(value, "points_padded"):
        clouds = _pad_clouds(_remove_padding(value, name), name)
    elif isinstance(value, list | tuple) and value and _as_real_array(value[0], name).ndim == 2:
        clouds = _pad_clouds([_as_real_array(cloud, name) for cloud in value], name)
    else:
        points = _as_real_array(value, name)
        _check_shape(points, name, (2, 3))
        batch = points[None] if points.ndim == 2 else points
        clouds = PointCloudBatch(batch, np.full(len(batch), batch.shape[1]), points.ndim == 2)
    points = clouds.points.detach() if is_tensor(clouds.points) else clouds.points
    if not float(abs(points).max()) < _MAX_COORDINATE:
        raise RaydentError(f"{name} has NaN, infinite or too large (>= 1e100) coordinates")
    return clouds


def _as_real_array(value: Any, name: str) -> Any:
    if is_tensor(value):
        if value.is_complex():
            raise RaydentError(f"{name} must hold real numbers, not {value.dtype}")
        return value if value.is_floating_point() else value.double()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise RaydentError(
            f"{name} is not an array of points: its rows differ in length"
        ) from error
    if array.dtype.kind not in "fiu":
        raise RaydentError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _check_shape(points: Any, name: str, allowed_ndims: tuple[int, ...]) -> None:
    if 0 in points.shape:
        raise RaydentError(f"{name} is empty: every cloud needs at least one point")
    if points.ndim not in allowed_ndims or points.shape[-1] != 3:
        raise RaydentError(f"{name} must have shape (N, 3) or (B, N, 3), not {tuple(points.shape)}")


def _remove_padding(value: Any, name: str) -> list[Any]:
    padded, lengths = value.points_padded(), value.num_points_per_cloud().tolist()
    if not lengths:
        raise RaydentError(f"{name} is empty: it holds no clouds")
    if len(lengths) != len(padded) or not 0 <= min(lengths) <= max(lengths) <= padded.shape[1]:
        raise RaydentError(f"{name} has lengths that do not fit its shape {tuple(padded.shape)}")
    return [
        _as_real_array(cloud[:length], name) for cloud, length in zip(padded, lengths, strict=True)
    ]


def _pad_clouds(clouds: list[Any], name: str) -> PointCloudBatch:
    for index, cloud in enumerate(clouds):
        _check_shape(cloud, f"{name}[{index}]", (2,))
    lengths = np.array([len(cloud) for cloud in clouds])
    if any(is_tensor(cloud) for cloud in clouds):
        import torch

        tensors = [torch.as_tensor(cloud) for cloud in clouds]
        if len({(tensor.dtype, tensor.device) for tensor in tensors}) > 1:
            raise RaydentError(f"{name} mixes clouds of different dtypes or devices")
        return PointCloudBatch(torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True), lengths)
    padded = np.zeros((len(clouds), lengths.max(), 3))
    for row, cloud in zip(padded, clouds, strict=True):
        row[: len(cloud)] = cloud
    return PointCloudBatch(padded, lengths)

"""Adapters for the input types of `Model.translate`.

torch and pytorch3d are never imported here: whoever passes their types has imported them.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.mesh_io import ScanFile, parse_scan, read_scan, serialize_ply
from raydent.geometry.mesh_io.normals import rotate_cloud_normals
from raydent.geometry.surface import FloatArray, Surface

if TYPE_CHECKING:
    from torch import Tensor
    from trimesh import PointCloud, Trimesh

GeometryBuilder = Callable[[list[FloatArray]], Any]


@dataclass(frozen=True, eq=False)
class ToothInput:
    """One tooth or jaw. Geometry in memory is represented as a PLY file of the same precision."""

    scan_file: ScanFile
    label: str  # For messages: its path, its index in a batch, both, or nothing.
    path: Path | None = None


@contextmanager
def label_scan_errors(label: str) -> Iterator[None]:
    """Prefix the message of a `ScanError` with `label`, unless that is empty."""
    try:
        yield
    except ScanError as error:
        raise ScanError(f"{label}: {error}" if label else str(error)) from None


def is_batch(geometry: Any) -> bool:
    """Return whether `geometry` is an indexable batch of scans."""
    return (
        isinstance(geometry, list | tuple)
        or hasattr(geometry, "verts_list")
        or hasattr(geometry, "points_list")
        or (_is_array(geometry) and geometry.ndim == 3)
    )


def unpack_geometry(geometry: Any, name: str = "tooth") -> tuple[list[ToothInput], GeometryBuilder]:
    """Return the scans in `geometry`, and a function that copies it with new vertices.

    Raises `ScanError` for an invalid scan, which in a batch is labelled `name[index]`.
    """
    if not is_batch(geometry):
        item = load_tooth_input(geometry)
        return [item], lambda new_vertices: _rebuild_item(geometry, item, new_vertices[0])
    if hasattr(geometry, "verts_list"):
        pairs = zip(geometry.verts_list(), geometry.faces_list(), strict=True)
        inputs = [_convert_arrays(f"{name}[{index}]", *pair) for index, pair in enumerate(pairs)]
        return inputs, partial(_offset_vertices, geometry.offset_verts, geometry.verts_packed())
    members = geometry.points_list() if hasattr(geometry, "points_list") else geometry
    inputs = [
        load_tooth_input(member, f"{name}[{index}]", keep_label=True)
        for index, member in enumerate(members)
    ]
    if hasattr(geometry, "points_list"):
        return inputs, partial(_rebuild_pointclouds, geometry)
    if _is_array(geometry):
        return inputs, lambda new_vertices: _convert_like(
            geometry, np.reshape(new_vertices, geometry.shape)
        )
    return inputs, lambda new_vertices: list(
        map(_rebuild_item, geometry, inputs, new_vertices, strict=True)
    )


def load_tooth_input(geometry: Any, label: str = "", *, keep_label: bool = False) -> ToothInput:
    """Read or convert one scan. A path replaces `label` or, with `keep_label`, is added to it.

    Raises a labelled `ScanError` for an unsupported type or invalid content.
    """
    if isinstance(geometry, str | os.PathLike):
        path = Path(geometry)
        label = f"{label} ({path})" if keep_label else str(path)
        with label_scan_errors(label):
            return ToothInput(read_scan(path), label, path)
    if hasattr(geometry, "vertices"):
        return _convert_arrays(label, geometry.vertices, getattr(geometry, "faces", None))
    if _is_array(geometry):
        return _convert_arrays(label, geometry)
    raise ScanError(
        f"`{label or 'tooth'}` must be a path, mesh, point cloud, array or tensor, "
        f"not {type(geometry).__name__}"
    )


def convert_to_trimesh(surface: Surface) -> Trimesh:
    """Return `surface` as a Trimesh with the same vertex order."""
    import trimesh

    return trimesh.Trimesh(surface.vertices, surface.faces, process=False)


def _convert_arrays(label: str, vertices: Any, faces: Any = None) -> ToothInput:
    with label_scan_errors(label):
        surface = Surface.from_arrays(_to_numpy(vertices), _to_numpy(faces))
        return ToothInput(parse_scan(serialize_ply(surface, "double"), "scan.ply"), label)


def _rebuild_item(geometry: Any, item: ToothInput, vertices: FloatArray) -> Any:
    if item.path:
        return _convert_file_surface(Surface(vertices, item.scan_file.surface.faces.copy()))
    if _is_array(geometry):
        return _convert_like(geometry, vertices)
    mesh = geometry.copy()
    mesh.vertices = vertices
    return mesh


def _convert_file_surface(surface: Surface) -> Trimesh | PointCloud:
    import trimesh

    return trimesh.PointCloud(surface.vertices) if surface.is_cloud else convert_to_trimesh(surface)


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or _is_tensor(value)


def _to_numpy(value: Any) -> Any:
    return value.detach().cpu().double().numpy() if _is_tensor(value) else value


def _convert_like(reference: Any, values: FloatArray) -> Any:
    """Return `values` with the type, device and dtype of `reference`; integers give float64."""
    if _is_tensor(reference):
        return (reference if reference.is_floating_point() else reference.double()).new_tensor(
            values
        )
    return values.astype(reference.dtype if reference.dtype.kind == "f" else np.float64)


def _offset_vertices(
    apply_offsets: Callable[[Tensor], Any], packed: Tensor, new_vertices: list[FloatArray]
) -> Any:
    return apply_offsets(packed.new_tensor(np.concatenate(new_vertices)) - packed.detach())


def _rebuild_pointclouds(clouds: Any, new_vertices: list[FloatArray]) -> Any:
    result = _offset_vertices(clouds.offset, clouds.points_packed(), new_vertices)
    if (stored_normals := clouds.normals_list()) is None:
        return result
    # Unlike `Meshes.offset_verts`, `Pointclouds.offset` leaves the normals stale.
    normals = [
        stored.new_tensor(rotate_cloud_normals(_to_numpy(stored), _to_numpy(before), after))
        for stored, before, after in zip(
            stored_normals, clouds.points_list(), new_vertices, strict=True
        )
    ]
    return type(clouds)(result.points_list(), normals, result.features_list())

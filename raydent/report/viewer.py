"""The data that static/viewer.js shows."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydent.geometry.surface import FloatArray, Surface
from raydent.report.camera import VIEW_DIRECTIONS, ViewDirection
from raydent.report.colormap import (
    NEUTRAL_THRESHOLD_MM,
    build_color_stops,
    compute_shared_limit,
    format_tick_labels,
)
from raydent.report.shading import compute_splat_radii, compute_unsigned_normals
from raydent.teeth.displacement import ChangeMetrics


@dataclass(frozen=True)
class ViewerItem:
    """A registered tooth before and after a change.

    `after` is either the displaced vertices of `before`, (N, 3), which a slider interpolates, or a
    separate surface in the same frame. `change_mm` has a signed value for each vertex of `after`,
    and NaN where nothing was measured. Raises `ValueError` if the shapes do not match.
    """

    title: str
    before: Surface
    after: FloatArray | Surface
    change_mm: FloatArray
    summary: Mapping[str, str]
    view: ViewDirection | None = None  # Selecting the item turns the camera to it.

    def __post_init__(self) -> None:
        if isinstance(self.after, Surface):
            shapes_match = self.change_mm.shape == self.after.vertices.shape[:1]
        else:
            shape = self.before.vertices.shape
            shapes_match = self.after.shape == shape and self.change_mm.shape == shape[:1]
        if not shapes_match:
            raise ValueError("`after` and `change_mm` need one row for each vertex")


def format_change_summary(change: ChangeMetrics) -> dict[str, str]:
    """Return the main values of `change` as text with units, by display name."""
    return {
        "Volume": f"{change.volume_mm3:+.1f} mm³",
        "Mean height": f"{change.mean_height_mm:+.2f} mm",
        "Largest height": f"{change.largest_height_mm:+.2f} mm",
    }


def build_viewer_data(items: Sequence[ViewerItem], limit_mm: float | None = None) -> dict[str, Any]:
    """Return JSON data for the `viewer` macro or `Viewer.show`.

    One color scale applies to all `items`. By default, `limit_mm` covers their values.
    """
    changes_mm = [item.change_mm for item in items]
    if limit_mm is None:
        limit_mm = compute_shared_limit(changes_mm)
    return {
        "scale": {
            "limitMm": limit_mm,
            "neutralMm": NEUTRAL_THRESHOLD_MM,
            "stops": build_color_stops(limit_mm),
            "tickLabels": format_tick_labels(limit_mm, changes_mm),
        },
        "views": VIEW_DIRECTIONS,
        "cases": [_serialize_item(item) for item in items],
    }


def _serialize_item(item: ViewerItem) -> dict[str, Any]:
    before = item.before
    center = (before.vertices.min(axis=0) + before.vertices.max(axis=0)) / 2
    after = item.after if isinstance(item.after, Surface) else Surface(item.after, before.faces)
    is_morphable = not isinstance(item.after, Surface)
    return {
        "title": item.title,
        "facts": list(item.summary.items()),
        "view": item.view,
        "morphs": is_morphable,
        "before": _serialize_vertices(before, center) | _serialize_primitives(before),
        "after": _serialize_vertices(after, center)
        | ({} if is_morphable else _serialize_primitives(after)),
        "change": _encode_array(np.nan_to_num(item.change_mm), "float32"),
    }


def _serialize_vertices(surface: Surface, center: FloatArray) -> dict[str, Any]:
    return {
        "vertices": _encode_array(surface.vertices - center, "float32"),
        "normals": _encode_array(np.round(127 * compute_unsigned_normals(surface)), "int8"),
    }


def _serialize_primitives(surface: Surface) -> dict[str, Any]:
    """Return the primitives to draw: a mesh's triangles, or a cloud's splat radii."""
    if surface.is_cloud:
        return {"radii": _encode_array(compute_splat_radii(surface.vertices), "float32")}
    # WebGL reserves the largest index of each type.
    index_dtype = "uint16" if len(surface.vertices) < 2**16 else "uint32"
    return {"faces": _encode_array(surface.faces, index_dtype)}


def _encode_array(array: NDArray, dtype: str) -> dict[str, str]:
    content = array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"type": dtype, "base64": base64.b64encode(content).decode()}

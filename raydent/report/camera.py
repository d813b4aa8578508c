"""Camera directions in the template's frame: +z is occlusal and +y is buccal."""

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.report.colormap import NEUTRAL_THRESHOLD_MM

# From the tooth to the camera. The occlusal view is tilted slightly, so that +z can be the up
# vector of every view; buccal is then at the top of its image.
VIEW_DIRECTIONS = {
    "occlusal": (0.0, -1e-4, 1.0),
    "buccal": (0.0, 1.0, 0.0),
    "oblique": (0.3, -0.7, 0.9),
}
_LOCALIZED_CONCENTRATION = 0.7  # The mean resultant length of a change's azimuths.
_ELEVATION_RANGE_DEGREES = (20, 45)

type ViewDirection = tuple[float, float, float]


def find_change_view(vertices: FloatArray, change_mm: FloatArray) -> ViewDirection:
    """Return a direction that faces `change_mm` if it is on one side, or else the oblique view."""
    weights = np.where(np.abs(change_mm) > NEUTRAL_THRESHOLD_MM, change_mm**2, 0)
    if not weights.any():
        return VIEW_DIRECTIONS["oblique"]
    azimuths = np.arctan2(vertices[:, 1], vertices[:, 0])
    resultant = np.average(np.exp(1j * azimuths), weights=weights)
    if abs(resultant) < _LOCALIZED_CONCENTRATION:
        return VIEW_DIRECTIONS["oblique"]
    center = np.average(vertices, axis=0, weights=weights)
    elevation = np.clip(
        np.arctan2(center[2], np.hypot(*center[:2])), *np.radians(_ELEVATION_RANGE_DEGREES)
    )
    horizontal = complex(resultant / abs(resultant))
    return horizontal.real, horizontal.imag, float(np.tan(elevation))


def compute_camera_axes(view: str | ViewDirection) -> FloatArray:
    """Return unit rows for `view`: the image's right, its up, and the direction to the camera."""
    camera_direction = np.array(VIEW_DIRECTIONS[view] if isinstance(view, str) else view)
    right = np.cross([0, 0, 1], camera_direction)
    axes = np.array([right, np.cross(camera_direction, right), camera_direction])
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)

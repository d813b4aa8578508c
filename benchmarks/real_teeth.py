"""Load real teeth from labeled jaws, each in the anatomical frame that its arch gives."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.fdi import FdiNumber

_OCCLUSAL_DIRECTION = np.array([0.0, 1.0, 0.0])  # In the frame of the files.
_MIN_FACE_COUNT = 200


def load_right_teeth(directory: Path, tooth: FdiNumber) -> list[Surface]:
    """Return `tooth` and its reflected contralateral from each jaw's .npz file in `directory`.

    Each is centered, with +z occlusal and +y buccal. A tooth without two neighbors is omitted.
    """
    teeth = []
    for path in sorted(directory.glob("*_upper.npz" if tooth.is_upper else "*_lower.npz")):
        with np.load(path) as jaw:
            teeth += _extract_teeth(jaw["vertices"], jaw["faces"], jaw["face_labels"], tooth)
    return teeth


def _extract_teeth(
    vertices: FloatArray, faces: np.ndarray, labels: np.ndarray, tooth: FdiNumber
) -> Iterator[Surface]:
    centroids = vertices[faces].mean(axis=1).astype(float)
    for side, other_side in (("right", "left"), ("left", "right")):
        number = tooth.to_side(side).number
        mesial_number = number - 1 if number % 10 > 1 else tooth.to_side(other_side).number
        masks = [labels == label for label in (mesial_number, number, number + 1)]
        if min(mask.sum() for mask in masks) < _MIN_FACE_COUNT:
            continue
        mesial_center, center, distal_center = (np.median(centroids[m], axis=0) for m in masks)
        buccal = np.cross(_OCCLUSAL_DIRECTION, mesial_center - distal_center)
        buccal *= np.sign(buccal @ (center - centroids[labels > 0].mean(axis=0)))
        buccal /= np.linalg.norm(buccal)
        x_axis = np.cross(buccal, _OCCLUSAL_DIRECTION) * (1 if side == "right" else -1)
        indices, tooth_faces = np.unique(faces[masks[1]], return_inverse=True)
        yield Surface.from_arrays(
            (vertices[indices] - center) @ np.c_[x_axis, buccal, _OCCLUSAL_DIRECTION],
            tooth_faces.reshape(-1, 3),
        )

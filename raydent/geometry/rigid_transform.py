"""Rigid transforms as 4 x 4 homogeneous matrices. Reflections are included."""

import numpy as np
from numba import njit

from raydent.geometry.surface import FloatArray, Surface

X_REFLECTION = np.diag([-1.0, 1, 1, 1])


def transform_points(matrix: FloatArray, points: FloatArray) -> FloatArray:
    """Apply the 4 x 4 `matrix` to (N, 3) `points`."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def is_reflection(matrix: FloatArray) -> bool:
    """Return whether `matrix` reverses handedness."""
    return bool(np.linalg.det(matrix[:3, :3]) < 0)


def transform_surface(matrix: FloatArray, surface: Surface) -> Surface:
    """Apply `matrix` to the vertices of `surface`. Faces are not rewound for a reflection."""
    return Surface(transform_points(matrix, surface.vertices), surface.faces)


def make_translation(offset: FloatArray) -> FloatArray:
    """Return the 4 x 4 matrix that translates by the 3-vector `offset`."""
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


@njit(cache=True)
def from_twist(twist: FloatArray) -> FloatArray:
    """Return the matrix for `twist`: a rotation vector in radians, then a translation in mm."""
    angle = np.sqrt(twist[0] ** 2 + twist[1] ** 2 + twist[2] ** 2) + 1e-30
    x, y, z = twist[0] / angle, twist[1] / angle, twist[2] / angle
    c, s = np.cos(angle), np.sin(angle)
    k = 1 - c
    return np.array(
        (
            (c + x * x * k, x * y * k - z * s, x * z * k + y * s, twist[3]),
            (x * y * k + z * s, c + y * y * k, y * z * k - x * s, twist[4]),
            (x * z * k - y * s, y * z * k + x * s, c + z * z * k, twist[5]),
            (0.0, 0.0, 0.0, 1.0),
        )
    )


def sample_random_transform(rng: np.random.Generator, max_translation_mm: float = 30) -> FloatArray:
    """Sample a uniform rotation, and a translation of up to `max_translation_mm` per axis."""
    from scipy.spatial.transform import Rotation

    rotation_vector = Rotation.from_quat(rng.normal(size=4)).as_rotvec()
    return from_twist(
        np.r_[rotation_vector, rng.uniform(-max_translation_mm, max_translation_mm, 3)]
    )


def compute_median_transform(transforms: FloatArray) -> FloatArray:
    """Return the rigid median of (N, 4, 4) `transforms`, which must have the same handedness."""
    left, _, right = np.linalg.svd(np.median(transforms[:, :3, :3], axis=0))
    median = np.eye(4)
    median[:3, :3] = left @ right
    median[:3, 3] = -median[:3, :3] @ np.median(np.linalg.inv(transforms)[:, :3, 3], axis=0)
    return median

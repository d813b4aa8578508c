"""Changes of a simulated molar other than even wear. Each keeps the mesh's vertex order."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.template import apply_smoothstep

type AlterationName = Literal["attachment", "chip", "erosion", "facet", "wall"]
# Takes the vertices, the (4, 3) cusp tips and a generator, and returns the altered vertices.
type Alteration = Callable[[FloatArray, FloatArray, np.random.Generator], FloatArray]

SEVERITY_LOG_STD = 0.15  # The depth of a loss varies between people by this log-normal factor.
_PALATAL_CUSPS = [0, 3]


def add_attachment(points: FloatArray, tips: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Bond a bevelled block of 3 x 1.6 x 0.9 mm, horizontal or vertical, to the buccal wall."""
    center = rng.uniform([-2.6, 2.0], [3.0, 3.3])
    half_sizes_mm = [1.5, 0.8] if rng.random() < 0.7 else [0.8, 1.5]
    depth_inside_mm = (half_sizes_mm - np.abs(points[:, [0, 2]] - center)).min(axis=1)
    height_mm = 0.9 * apply_smoothstep(0.5 + depth_inside_mm / 0.5)
    return points + np.outer(height_mm * apply_smoothstep(points[:, 1] - 3), [0, 1, 0])


def chip_cusp(points: FloatArray, tips: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Break 1.3 mm off one cusp, along a plane that slopes away from the tooth's center."""
    tip = tips[rng.integers(len(tips))]
    slope = rng.normal(-0.25 * tip[:2] / np.linalg.norm(tip[:2]), 0.1)
    offsets = points[:, :2] - tip[:2]
    fracture = tip[2] - 1.3 + offsets @ slope
    extent = apply_smoothstep((2.8 - np.linalg.norm(offsets, axis=1)) / 1.0)
    return points - np.outer((points[:, 2] - fracture).clip(0) * extent, [0, 0, 1])


def erode_occlusal_surface(
    points: FloatArray, tips: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Lower the occlusal surface by 0.2 mm, and hollow a cup of 0.6 mm in each cusp."""
    squared_distances = ((points[None, :, :2] - tips[:, None, :2]) ** 2).sum(axis=2)
    is_occlusal = apply_smoothstep((points[:, 2] - tips[:, 2].mean() + 3) / 1.2)
    loss_mm = (0.2 + 0.6 * np.exp(-squared_distances / 0.9).sum(axis=0)) * is_occlusal
    return points - np.outer(loss_mm * rng.lognormal(0, SEVERITY_LOG_STD), [0, 0, 1])


def grind_facet(points: FloatArray, tips: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Cut 0.9 mm off the palatal cusps with one plane."""
    normal = np.r_[rng.normal([-0.08, -0.35], 0.04), 1]
    offset = (tips[_PALATAL_CUSPS] @ normal).max() - 0.9 * rng.lognormal(0, SEVERITY_LOG_STD)
    return points - np.outer((points @ normal - offset).clip(0), [0, 0, 1])


def thin_wall(points: FloatArray, tips: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Remove 0.35 mm from the palatal wall."""
    is_palatal = apply_smoothstep((-points[:, 1] - 3.4) / 1.4)
    return points + np.outer(0.35 * rng.lognormal(0, SEVERITY_LOG_STD) * is_palatal, [0, 1, 0])


ALTERATIONS: dict[AlterationName, Alteration] = {
    "attachment": add_attachment,
    "chip": chip_cusp,
    "erosion": erode_occlusal_surface,
    "facet": grind_facet,
    "wall": thin_wall,
}

"""Dental restorations: a filling in the fossa, or a prosthetic crown."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.simulator.anatomy import Anatomy


@dataclass(frozen=True)
class Restoration:
    """A filling or a prosthetic crown, whose shape is determined by `seed`."""

    kind: Literal["filling", "crown"]
    age: float  # The patient's age at placement, in years.
    seed: int = 0

    def apply_filling(self, points: FloatArray) -> FloatArray:
        """Return `points` with the fossa filled to a smooth surface, about 0.5 mm higher."""
        rng = np.random.default_rng(self.seed)
        center, axes_mm = rng.normal([0.3, 0.2], 0.3), rng.uniform([2.2, 1.6], [3.5, 2.7])
        x, y = ((points[:, :2] - center) / axes_mm).T
        lobes = 1 + 0.12 * np.cos(3 * np.arctan2(y, x) + rng.uniform(0, 2 * np.pi))
        relative_radius = np.hypot(x, y) / lobes
        is_occlusal = points[:, 2] > 2
        is_inside, margin = (
            is_occlusal & (relative_radius < 1),
            points[is_occlusal & (relative_radius >= 1) & (relative_radius < 1.2)],
        )
        weights = np.linalg.norm(points[is_inside, None, :2] - margin[:, :2], axis=2) ** -3.0
        overfill_mm = rng.uniform(0, 0.3) * (1 - relative_radius[is_inside] ** 4)
        filled = points.copy()
        filled[is_inside, 2] = weights @ margin[:, 2] / weights.sum(axis=1) + overfill_mm
        return filled

    def build_prosthetic_crown(self, original: Anatomy) -> Anatomy:
        """Return a replacement for `original`: bulkier, smooth, with shallow fissures."""
        stock = Anatomy.sample_parameters(np.random.default_rng(self.seed))
        return replace(
            stock,
            axis_scales=original.axis_scales * [1.0, 1.03, 0.95],
            skew=original.skew,
            fissures=stock.fissures * [1, 1, 0.5],
            carabelli_mm=0,
            high_frequency_waves=stock.high_frequency_waves[:0],
        )

"""The wear of one person's crown: facets first, then cupping where dentin is exposed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydent.geometry.surface import FloatArray

WEAR_RATE_MM_PER_YEAR = 0.016
WEAR_RATE_LOG_STD = 0.3
START_AGE = 12
CUPPING_THRESHOLD_MM = 0.6


def compute_wear_depth_mm(age: float, rate: float) -> float:
    """Return the height that a crown has lost at `age` years, for the personal factor `rate`."""
    return WEAR_RATE_MM_PER_YEAR * max(age - START_AGE, 0) * rate


def compute_facet_depths_mm(heights_mm: FloatArray, wear_depth_mm: float) -> FloatArray:
    """Return the positive part of `heights_mm` above a facet, rounded more as wear deepens."""
    blend_width = 0.06 * min(wear_depth_mm, 1) + 1e-9
    return blend_width * np.logaddexp(0, heights_mm / blend_width)


@dataclass(frozen=True)
class WearModel:
    """One person's wear parameters. `rate` multiplies `WEAR_RATE_MM_PER_YEAR`."""

    rate: float
    cusp_loss_ratios: FloatArray  # Each cusp's loss, relative to the other cusps'.
    slopes: FloatArray  # Each facet's gradient along x and y.

    @classmethod
    def sample_parameters(cls, rng: np.random.Generator) -> Self:
        """Sample one person's wear parameters with `rng`."""
        cusp_loss_ratios = np.array([1.0, 0.75, 0.7, 0.75]) * rng.lognormal(0, 0.12, 4)
        # Palatal facets face the cheek and buccal ones the palate, as the lower cusps slide by.
        slopes = [[0, -0.14], [0.05, 0.22], [-0.03, 0.22], [-0.05, -0.12]]
        return cls(rng.lognormal(0, WEAR_RATE_LOG_STD), cusp_loss_ratios, rng.normal(slopes, 0.06))

    def compute_height_loss_mm(
        self, points: FloatArray, tips: FloatArray, age: float
    ) -> FloatArray:
        """Return the height loss of each of `points` at `age`, given the unworn cusp `tips`."""
        depth_mm = compute_wear_depth_mm(age, self.rate)
        cusp_losses_mm = (
            depth_mm * self.cusp_loss_ratios / self.cusp_loss_ratios[tips[:, 2].argmax()]
        )
        offsets = points[None, :, :2] - tips[:, None, :2]
        squared_distances = (offsets**2).sum(axis=2)
        cusp_weights = np.exp(-(squared_distances - squared_distances.min(axis=0)) / 3)
        cusp_weights /= cusp_weights.sum(axis=0)

        # A quarter of the loss thins the whole occlusal surface, decaying toward the fossa.
        height = (points[:, 2] - tips[:, 2].mean() + 3.2) / 3.2
        thinning = 0.25 * (cusp_losses_mm @ cusp_weights) * height.clip(0, 1) ** 1.5

        planes = (tips[:, 2] - cusp_losses_mm)[:, None] + (offsets * self.slopes[:, None]).sum(
            axis=2
        )
        height_above_facet = points[:, 2] - thinning - (planes * cusp_weights).sum(axis=0)
        facets = compute_facet_depths_mm(height_above_facet, depth_mm)

        dentin_depth_mm = (cusp_losses_mm - CUPPING_THRESHOLD_MM).clip(0)[:, None]
        cups = (
            0.4
            * dentin_depth_mm
            * np.exp(-((squared_distances / (0.35 + 1.1 * dentin_depth_mm)) ** 1.5))
        )
        return thinning + facets + cups.sum(axis=0) * (height > 0)

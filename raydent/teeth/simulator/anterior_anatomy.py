"""One person's unworn incisor or canine: a stack of cross-sections below the incisal edge.

The edge runs along x at y = 0 and z = `EDGE_HEIGHT_MM`, with +x mesial and +y labial.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.simulator.anatomy import evaluate_wave_field, sample_wave_parameters

EDGE_HEIGHT_MM = 6.0
_PROFILE_DEPTHS_MM = np.array([0, 0.5, 2, 4, 6, 8, 13])  # Below the edge.


@dataclass(frozen=True)
class CrownShape:
    """The mean shape of one tooth position. Profiles are in mm, at `_PROFILE_DEPTHS_MM`."""

    labial_mm: tuple[float, ...]  # From the xz plane, in the middle of the surface.
    lingual_mm: tuple[float, ...]
    half_width_mm: tuple[float, ...]
    gum_depths_mm: tuple[float, float, float]  # Labial, lingual, and at the contacts.
    marginal_ridge_mm: float  # The height of the ridges beside the lingual fossa.
    squareness: float  # The exponent of the cross-section's superellipse.
    asymmetry: float  # 1 for an upper incisor's rounded distal corner and distal cingulum.
    cusp_slope: float = 0  # Of the cusp's ridges. Zero for an incisor.


# By the right tooth's number. The profiles and gum depths follow the medians of 73 to 80 real
# teeth each, from 3D-IOSSeg.
_SHAPES = {
    11: CrownShape(
        (0, 0.65, 1.2, 1.6, 1.9, 2.0, 1.3),
        (0, 0.6, 0.95, 1.5, 3.4, 4.9, 5.0),
        (3.4, 3.9, 4.25, 4.3, 4.05, 3.5, 2.8),
        (9.3, 7.9, 6.3), 0.95, 3.6, 1.0,
    ),
    12: CrownShape(
        (0, 0.7, 1.4, 1.9, 2.2, 2.2, 1.5),
        (0, 0.65, 1.0, 1.8, 3.4, 4.4, 4.4),
        (2.4, 3.0, 3.55, 3.6, 3.25, 2.7, 2.1),
        (7.7, 7.0, 5.2), 0.8, 3.0, 1.4,
    ),
    13: CrownShape(
        (0, 0.8, 1.8, 2.6, 3.2, 3.4, 2.9),
        (0, 0.8, 1.6, 2.7, 4.1, 4.7, 4.7),
        (2.7, 3.4, 4.0, 4.0, 3.65, 3.1, 2.5),
        (8.1, 7.0, 5.0), 0.5, 2.3, 1.0, 0.6,
    ),
    41: CrownShape(
        (0, 0.65, 1.2, 1.7, 2.0, 2.05, 1.5),
        (0, 0.55, 0.9, 1.6, 3.05, 3.85, 4.0),
        (2.45, 2.7, 2.77, 2.7, 2.3, 1.9, 1.6),
        (7.9, 7.7, 5.2), 0.25, 3.6, 0.2,
    ),
    42: CrownShape(
        (0, 0.65, 1.2, 1.7, 2.1, 2.3, 1.8),
        (0, 0.6, 1.0, 1.6, 3.05, 3.9, 4.1),
        (2.5, 2.85, 3.1, 3.05, 2.65, 2.15, 1.8),
        (8.1, 8.1, 5.4), 0.35, 3.3, 0.9,
    ),
    43: CrownShape(
        (0, 0.8, 1.6, 2.2, 2.6, 2.8, 2.3),
        (0, 0.75, 1.4, 2.3, 3.8, 4.6, 4.7),
        (2.3, 2.9, 3.45, 3.55, 3.35, 2.95, 2.5),
        (8.8, 7.5, 5.5), 0.45, 2.5, 1.3, 0.55,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class AnteriorAnatomy:
    """The shape parameters of one unworn incisor or canine."""

    shape: CrownShape
    axis_scales: FloatArray  # Factors on the mean crown's x, y and z.
    profile_scales: FloatArray  # (3, depths): factors on the labial, lingual and width profiles.
    marginal_ridge_mm: float
    asymmetry: float
    cusp_slope: float
    mamelon_mm: float
    waves: FloatArray

    @classmethod
    def sample_parameters(cls, tooth: FdiNumber, rng: np.random.Generator) -> Self:
        """Sample one person's anatomy of `tooth`, which has position 1 to 3, with `rng`."""
        shape = _SHAPES[tooth.to_side("right").number]
        # Each profile is scaled by one factor at the edge and another at the gum.
        cervical_fraction = (_PROFILE_DEPTHS_MM / 8).clip(0, 1)
        end_scales = rng.normal(1, [[0.07, 0.05], [0.07, 0.06], [0.03, 0.04]])
        return cls(
            shape=shape,
            axis_scales=rng.normal(1, 0.04) * rng.normal(1, [0.04, 0.035, 0.05]),
            profile_scales=end_scales @ np.array([1 - cervical_fraction, cervical_fraction]),
            marginal_ridge_mm=shape.marginal_ridge_mm * rng.uniform(0.35, 1.5),
            asymmetry=shape.asymmetry * rng.lognormal(0, 0.25),
            cusp_slope=shape.cusp_slope * rng.lognormal(0, 0.15),
            mamelon_mm=0 if shape.cusp_slope else rng.uniform(0, 0.14),
            waves=np.r_[
                sample_wave_parameters(rng, 16, 0.35, 0.07),
                sample_wave_parameters(rng, 24, 1.5, 0.012),
            ],
        )

    def compute_gum_depths_mm(self, azimuth: FloatArray) -> FloatArray:
        """Return the mean depth of a young gum line below the edge, at `azimuth` in radians."""
        labial_mm, lingual_mm, contact_mm = self.shape.gum_depths_mm
        sin = np.sin(azimuth)
        return contact_mm + (np.where(sin > 0, labial_mm, lingual_mm) - contact_mm) * sin**2

    def compute_crown_points(self, azimuth: FloatArray, depth_mm: FloatArray) -> FloatArray:
        """Return the points at `azimuth` in radians from +x, and `depth_mm` below the edge."""
        from scipy.interpolate import PchipInterpolator

        shape, depth_mm = self.shape, depth_mm.clip(0, _PROFILE_DEPTHS_MM[-1])
        # Interpolation in the depth's square root rounds the edge.
        profiles = self.profile_scales * [shape.labial_mm, shape.lingual_mm, shape.half_width_mm]
        labial, lingual, half_width = PchipInterpolator(
            np.sqrt(_PROFILE_DEPTHS_MM), profiles, axis=1
        )(np.sqrt(depth_mm))
        cos, sin = np.cos(azimuth), np.sin(azimuth)
        power = 2.3 + (shape.squareness - 2.3) * np.exp(-((depth_mm / 7) ** 4))
        u, v = np.array([cos, sin]) / (np.abs(cos) ** power + np.abs(sin) ** power) ** (1 / power)
        lingual_weight, labial_weight = (1 - v) / 2, (1 + v) / 2
        x = half_width * u * (1 - 0.3 * lingual_weight**2 * (depth_mm / 8).clip(0, 1) ** 2)
        y = labial * labial_weight - lingual * lingual_weight
        fossa_weight = np.sin(np.pi * (depth_mm / 7).clip(0, 1)) ** 1.5
        ridges_mm = self.marginal_ridge_mm * np.sin(np.pi / 2 * np.minimum(np.abs(u) / 0.8, 1)) ** 3
        if self.cusp_slope:  # A canine's lingual ridge divides its fossa.
            ridges_mm += 0.3 * (np.exp(-((u / 0.25) ** 2)) - 1)
        y -= ridges_mm * fossa_weight * lingual_weight
        # The labial surface turns away toward the distal, and the cingulum is distal to the edge.
        y += self.asymmetry * 0.1 * u * labial * labial_weight
        x += self.asymmetry * 0.35 * (depth_mm / 8) * (labial_weight - 1.4 * lingual_weight)
        edge_drop_mm = self._compute_edge_drop_mm(x, depth_mm)
        points = np.c_[x, y, -depth_mm - edge_drop_mm]
        outward = points - [0, -0.3, -6]
        outward /= np.linalg.norm(outward, axis=1, keepdims=True)
        points += outward * evaluate_wave_field(points, self.waves)[:, None]
        return points * self.axis_scales + [0, 0, EDGE_HEIGHT_MM]

    def _compute_edge_drop_mm(self, x: FloatArray, depth_mm: FloatArray) -> FloatArray:
        """Return how far the cusp's slopes, the corners and the mamelons lower each point."""
        relative_x = x / max(self.shape.half_width_mm)
        cusp_mm = self.cusp_slope * (np.sqrt((x - 0.3) ** 2 + 1) - 1)
        corner_mm = (0.25 + 0.5 * self.asymmetry * (relative_x < 0)) * relative_x**4
        mamelon_mm = self.mamelon_mm * (1 - np.cos(3 * np.pi * relative_x))
        outline_weight = (1 - depth_mm / 9).clip(0) ** 1.5
        return (cusp_mm + corner_mm) * outline_weight + mamelon_mm * np.exp(-depth_mm)

"""One person's unworn crown: outline, cusps, ridges and fissures."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from raydent.geometry.surface import FloatArray

CONTOUR_HEIGHT_MM = 1.9  # The height at which the crown is widest.

# Mesiopalatal, mesiobuccal, distobuccal, distopalatal: the tip's x, y and z, and the flank's slope.
_CUSPS = np.array(
    [[1.1, -2.5, 6.2, 0.66], [2.5, 2.9, 5.9, 0.76], [-2.0, 3.1, 5.8, 0.8], [-3.0, -3.0, 5.5, 0.85]]
)
# Ridge polylines of x, y, z: mesial and distal marginal, oblique, two triangular, one accessory.
_RIDGES = [
    [[2.5, 2.9, 5.6], [3.9, 1.9, 5.0], [4.1, 0.2, 4.75], [3.3, -1.7, 5.1], [1.1, -2.5, 5.9]],
    [[-2.0, 3.1, 5.5], [-3.7, 1.9, 4.7], [-4.2, -0.2, 4.45], [-3.9, -2.2, 4.9], [-3.0, -3.0, 5.2]],
    [[1.1, -2.5, 5.9], [-0.6, -1.5, 5.15], [-1.4, 0.5, 4.55], [-2.0, 3.1, 5.6]],
    [[2.5, 2.9, 5.7], [1.9, 0.9, 4.45]],
    [[1.1, -2.5, 6.0], [1.1, -0.4, 4.6]],
    [[2.5, 2.9, 5.6], [0.9, 3.5, 5.05]],
]
# Fissure polylines of x, y, depth: central, buccal, distal oblique to palatal, and the two forks.
_FISSURES = [
    [[3.1, 0.3, 0.3], [1.7, 0.25, 0.3], [0.2, 0.6, 0.5], [-1.3, 0.2, 0.05], [-2.8, 0.1, 0.25]],
    [[0.2, 0.6, 0.45], [0.05, 2.2, 0.3], [0.1, 4.2, 0.25], [0.0, 5.6, 0.05]],
    [[-3.1, 0.8, 0.15], [-2.6, -0.6, 0.45], [-1.6, -2.3, 0.35], [-1.3, -5.7, 0.2]],
    [[3.2, 1.4, 0.05], [3.0, 0.3, 0.25], [2.7, -0.9, 0.05]],
    [[-3.5, -1.1, 0.05], [-2.7, -0.3, 0.25]],
]


def _build_segments(polylines: list[FloatArray]) -> FloatArray:
    return np.concatenate(
        [np.stack([polyline[:-1], polyline[1:]], axis=1) for polyline in polylines]
    )


def _project_onto_segments(xy: FloatArray, segments: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return, per segment and point, the squared xy distance and the interpolated third value."""
    start, direction = segments[:, 0].T[..., None], (segments[:, 1] - segments[:, 0]).T[..., None]
    dx, dy = xy[:, 0] - start[0], xy[:, 1] - start[1]
    segment_fraction = (
        (dx * direction[0] + dy * direction[1]) / (direction[0] ** 2 + direction[1] ** 2)
    ).clip(0, 1)
    return (dx - segment_fraction * direction[0]) ** 2 + (
        dy - segment_fraction * direction[1]
    ) ** 2, start[2] + segment_fraction * direction[2]


def sample_wave_parameters(
    rng: np.random.Generator, count: int, frequency: float, rms_mm: float
) -> FloatArray:
    """Sample a random field of RMS `rms_mm`: `count` rows of wave vector, phase and amplitude."""
    return np.c_[
        rng.normal(0, frequency, (count, 3)),
        rng.uniform(0, 2 * np.pi, count),
        np.full(count, rms_mm * np.sqrt(2 / count)),
    ]


def evaluate_wave_field(points: FloatArray, field: FloatArray) -> FloatArray:
    """Evaluate `field`, from `sample_wave_parameters`, at (N, 3) `points`."""
    return np.sin((points @ field[:, :3].T + field[:, 3]).astype(np.float32)) @ field[:, 4]


@dataclass(frozen=True)
class Anatomy:
    """The shape parameters of one unworn crown."""

    axis_scales: FloatArray  # Factors on the standard crown's x, y and z.
    skew: float
    squareness: float
    cusps: FloatArray
    ridges: FloatArray
    fissures: FloatArray
    carabelli_mm: float
    low_frequency_waves: FloatArray
    high_frequency_waves: FloatArray

    @classmethod
    def sample_parameters(cls, rng: np.random.Generator) -> Self:
        """Sample one person's anatomy with `rng`."""
        # Ridges and fissures follow one smooth warp, so they stay attached to their cusps.
        warp = [sample_wave_parameters(rng, 8, 0.3, rms_mm) for rms_mm in (0.22, 0.22, 0.17)]

        def apply_warp(polyline: FloatArray, axis_count: int) -> FloatArray:
            planar = polyline[:, :3] * [1, 1, 0]
            warped_points = polyline.copy()
            warped_points[:, :axis_count] += np.stack(
                [evaluate_wave_field(planar, w) for w in warp[:axis_count]], axis=1
            )
            return warped_points

        height_scale = rng.normal(1, 0.09)
        cusps = apply_warp(_CUSPS, 3) + rng.normal(0, [0.08, 0.08, 0.07, 0.04], (4, 4))
        cusps[3, 2] -= rng.exponential(0.12)  # The distopalatal cusp is often reduced.
        fissures = _build_segments([apply_warp(np.array(polyline), 2) for polyline in _FISSURES])
        fissures[..., 2] *= rng.lognormal(0, 0.25)
        overall_scale = rng.normal(1, 0.04)
        return cls(
            axis_scales=overall_scale
            * np.array([rng.normal(1, 0.035), rng.normal(1, 0.035), height_scale]),
            skew=rng.normal(0.11, 0.035),
            squareness=rng.normal(2.9, 0.2),
            cusps=cusps,
            ridges=_build_segments([apply_warp(np.array(polyline), 3) for polyline in _RIDGES]),
            fissures=fissures,
            carabelli_mm=rng.uniform(0.15, 0.6) * (rng.random() < 0.55),
            low_frequency_waves=sample_wave_parameters(rng, 16, 0.35, 0.09),
            high_frequency_waves=sample_wave_parameters(rng, 24, 1.7, 0.018),
        )

    def compute_crown_points(
        self, azimuth: FloatArray, radial_fraction: FloatArray, drop_mm: FloatArray
    ) -> FloatArray:
        """Return points of the standard-sized crown, at `azimuth` in radians.

        `radial_fraction` is 0 at the center and 1 at the widest contour. Beyond that, `drop_mm` is
        the distance down the wall.
        """
        cos, sin = np.cos(azimuth), np.sin(azimuth)
        power = self.squareness
        outline = (np.abs(cos / 5.2) ** power + np.abs(sin / 5.7) ** power) ** (-1 / power)
        cervical_scale = 1 - (0.006 + 0.01 * cos**2) * drop_mm**2
        x, y = (
            outline * radial_fraction * cervical_scale * cos,
            outline * radial_fraction * cervical_scale * sin,
        )
        xy = np.c_[x + self.skew * y, y]
        # The walls incline further on the buccal and palatal sides than at the contacts.
        shoulder_exponent = 14 - 5 * sin**2
        shoulder = np.sqrt(1 - radial_fraction**shoulder_exponent)
        z = (
            CONTOUR_HEIGHT_MM
            + (self._compute_occlusal_height(xy) - CONTOUR_HEIGHT_MM) * shoulder
            - drop_mm
        )
        points = np.c_[xy, z]
        outward = points / np.linalg.norm(points, axis=1, keepdims=True)
        carabelli = np.exp(-(((points - [1.9, -5.0, 3.1]) / [1.3, 2.0, 0.9]) ** 2).sum(axis=1))
        squared_distances, depth = _project_onto_segments(
            xy.astype(np.float32), self.fissures.astype(np.float32)
        )
        grooves = (depth * np.exp(-np.sqrt(squared_distances + 0.004) / 0.26)).max(axis=0)
        bulge = (
            self.carabelli_mm * carabelli
            + evaluate_wave_field(points, self.low_frequency_waves)
            + evaluate_wave_field(points, self.high_frequency_waves) * shoulder
        )
        points += outward * bulge[:, None]
        groove_directions = outward * radial_fraction[:, None] ** 4 + np.outer(
            1 - radial_fraction**4, [0, 0, 1]
        )
        return points - groove_directions * (grooves * np.sqrt(shoulder))[:, None]

    def _compute_occlusal_height(self, xy: FloatArray) -> FloatArray:
        """Return the occlusal surface's z at `xy`: a smooth maximum of cones and ridges."""
        squared_tip_distances = ((xy[None] - self.cusps[:, None, :2]) ** 2).sum(axis=2)
        cones = self.cusps[:, 2:3] - self.cusps[:, 3:] * (
            np.sqrt(squared_tip_distances + 0.3) - np.sqrt(0.3)
        )
        squared_distances, crest = _project_onto_segments(
            xy.astype(np.float32), self.ridges.astype(np.float32)
        )
        ridges = crest - 0.95 * (np.sqrt(squared_distances + 0.3) - np.sqrt(0.3))
        return np.log(np.exp(9 * cones).sum(axis=0) + np.exp(9 * ridges.max(axis=0))) / 9

"""A simulated incisor or canine, which wears at its edge or cusp tip, and on a palatal facet."""

from functools import cache

import numpy as np

from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.simulator.anterior_anatomy import AnteriorAnatomy
from raydent.teeth.simulator.tooth import GumLine, SimulatedTooth
from raydent.teeth.simulator.wear import (
    CUPPING_THRESHOLD_MM,
    WEAR_RATE_LOG_STD,
    compute_facet_depths_mm,
    compute_wear_depth_mm,
)

_PALATAL_LOSS_RATIO = 0.3  # An upper tooth's loss on its palatal facet, relative to its edge's.


@cache
def _build_folded_tube_mesh(ring_count: int) -> tuple[FloatArray, FloatArray, IndexArray]:
    """Return the depth fractions, azimuths and outward triangles of a tube, closed at the edge."""
    half_count = 3 * ring_count // 2
    indices = np.arange((ring_count + 1) * 2 * half_count).reshape(ring_count + 1, -1)
    indices[0, half_count + 1 :] = indices[0, half_count - 1 : 0 : -1]  # The edge's two sides.
    neighbors = np.roll(indices, -1, axis=1)
    a, b, c, d = indices[:-1], indices[1:], neighbors[1:], neighbors[:-1]
    used_indices, faces = np.unique(np.stack([a, b, c, a, c, d], axis=-1), return_inverse=True)
    rings, columns = np.divmod(used_indices, 2 * half_count)
    # Depth is quadratic in the ring index near the edge, where the surface is horizontal.
    depths = np.hypot(rings / ring_count, 0.2) - 0.2
    return depths / depths.max(), np.pi * columns / half_count, faces.reshape(-1, 3)


class SimulatedAnteriorTooth(SimulatedTooth):
    """One person's incisor or canine `tooth`. The same seed gives the same person."""

    def __init__(self, tooth: FdiNumber, seed: int | tuple[int, ...]) -> None:
        rng = np.random.default_rng(seed)
        self._tooth, self._anatomy = tooth, AnteriorAnatomy.sample_parameters(tooth, rng)
        self._gum_line, self._gum_depth_scale = GumLine.sample_parameters(rng), rng.normal(1, 0.07)
        self._wear_rate = rng.lognormal(0, WEAR_RATE_LOG_STD)
        # The lower edge slides behind the upper one, so their facets slope in opposite directions.
        self._facet_slopes = rng.normal([0, 0.35 if tooth.is_upper else -0.25], [0.025, 0.08])
        self._palatal_facet_center = rng.normal([0, 2.6], [0.6, 0.4])  # Its x and its depth.

    def generate_series(
        self, ages: list[float], gum_age: float, ring_count: int = 40
    ) -> list[Surface]:
        depth_fraction, azimuth, faces = _build_folded_tube_mesh(ring_count)
        regular_depth_mm = self._gum_depth_scale * self._anatomy.compute_gum_depths_mm(azimuth)
        gum_offsets_mm = self._gum_line.compute_offsets_mm(azimuth, gum_age)
        points = self._anatomy.compute_crown_points(
            azimuth, depth_fraction * regular_depth_mm + depth_fraction**2 * gum_offsets_mm
        )
        # With +y labial and +z incisal, +x is mesial only in quadrants 1 and 3.
        is_reflected = self._tooth.is_upper != (self._tooth.side == "right")
        return [
            Surface(
                self._apply_wear(points, age) * [-1 if is_reflected else 1, 1, 1],
                np.ascontiguousarray(faces[:, ::-1]) if is_reflected else faces,
            )
            for age in ages
        ]

    def _apply_wear(self, points: FloatArray, age: float) -> FloatArray:
        loss_mm = compute_wear_depth_mm(age, self._wear_rate)
        normal = np.r_[-self._facet_slopes, 1]
        tip = points[(points @ normal).argmax()]
        if self._tooth.is_upper:
            x, y, z = points.T
            offsets = (np.c_[x, tip[2] - z] - self._palatal_facet_center) / [2.6, 1.7]
            facet_weight = np.exp(-((offsets**2).sum(axis=1) ** 2)) * np.tanh((-2 * y).clip(0))
            thinning_mm = np.minimum(_PALATAL_LOSS_RATIO * loss_mm, 0.5 * np.abs(y)) * facet_weight
            points = points + np.outer(thinning_mm, [0, 1, 0])
        # Points move toward the crown's center, because the steep walls would fold along z.
        directions = points - [0, -0.3, tip[2] - 7]
        cut_depths_mm = compute_facet_depths_mm((points - tip) @ normal + loss_mm, loss_mm)
        # Exposed dentin wears faster than the enamel around it, which hollows the facet.
        dentin_depths_mm = (cut_depths_mm - CUPPING_THRESHOLD_MM).clip(0)
        cut_depths_mm += 0.3 * dentin_depths_mm**2 / (dentin_depths_mm + 0.2)
        steps = cut_depths_mm / np.maximum(directions @ normal, 1)
        return points - directions * steps[:, None]

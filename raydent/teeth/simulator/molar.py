"""A simulated molar as a scanner would mesh it, open at an irregular gum line."""

from functools import cache

import numpy as np

from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.teeth.simulator.anatomy import Anatomy
from raydent.teeth.simulator.restoration import Restoration
from raydent.teeth.simulator.tooth import GumLine, SimulatedTooth
from raydent.teeth.simulator.wear import WearModel

_CONTOUR_RADIUS = 0.82  # The radius of the unit disk that maps to the widest contour.


@cache
def _build_disk_mesh(ring_count: int) -> tuple[FloatArray, FloatArray, IndexArray]:
    """Return the radii, azimuths and counterclockwise triangles of a uniformly meshed unit disk."""
    from scipy.spatial import Delaunay

    counts = [1] + [6 * ring for ring in range(1, ring_count + 1)]
    radius = np.repeat(np.arange(ring_count + 1) / ring_count, counts)
    azimuth = np.concatenate([2 * np.pi * (np.arange(n) + 0.37 * n**0.5) / n for n in counts])
    planar = np.c_[radius * np.cos(azimuth), radius * np.sin(azimuth)]
    return radius, azimuth, Delaunay(planar).simplices.astype(np.int64)


class SimulatedMolar(SimulatedTooth):
    """One person's tooth 16. The same seed gives the same person."""

    def __init__(self, seed: int | tuple[int, ...], restoration: Restoration | None = None) -> None:
        self._restoration = restoration
        rng = np.random.default_rng(seed)
        self._anatomy = Anatomy.sample_parameters(rng)
        self._wear = WearModel.sample_parameters(rng)
        self._gum_depth_mm = rng.normal(1.3, 0.3)
        self._gum_line = GumLine.sample_parameters(rng)
        self._mesh_azimuth = rng.uniform(0, 2 * np.pi)

    def find_cusp_tips(self, points: FloatArray) -> FloatArray:
        """Return the highest of this tooth's `points` near each cusp, as a (4, 3) array."""
        offsets = (points / self._anatomy.axis_scales)[None, :, :2] - self._anatomy.cusps[
            :, None, :2
        ]
        is_near_cusp = (offsets**2).sum(axis=2) < 0.8
        return points[np.where(is_near_cusp, points[:, 2], -np.inf).argmax(axis=1)]

    def generate_series(
        self, ages: list[float], gum_age: float, ring_count: int = 40
    ) -> list[Surface]:
        radius, azimuth, faces = _build_disk_mesh(ring_count)
        azimuth = azimuth + self._mesh_azimuth
        # The papillae hide the mesial and distal walls from about the contour down.
        wall_mm = (
            self._gum_depth_mm
            + 0.7 * np.sin(azimuth) ** 2
            - 1.5 * np.cos(azimuth) ** 4
            + self._gum_line.compute_offsets_mm(azimuth, gum_age)
        )
        wall_mm = np.logaddexp(0, 3 * wall_mm).clip(0.3, 12) / 3
        # Rings are denser near the contour, where the surface is steep.
        radial_fraction = np.sin(np.minimum(radius / _CONTOUR_RADIUS, 1) * np.pi / 2)
        radial_fraction = 0.85 * radial_fraction + 0.15 * radial_fraction**2
        drop_mm = wall_mm * ((radius - _CONTOUR_RADIUS) / (1 - _CONTOUR_RADIUS)).clip(0)
        points = self._anatomy.compute_crown_points(azimuth, radial_fraction, drop_mm)

        points *= self._anatomy.axis_scales
        tips = self.find_cusp_tips(points)

        def compute_vertices(age: float) -> FloatArray:
            worn = points - np.outer(
                self._wear.compute_height_loss_mm(points, tips, age), [0, 0, 1]
            )
            restoration = self._restoration
            if restoration is None or age < restoration.age:
                return worn
            if restoration.kind == "filling":
                return restoration.apply_filling(worn)
            ceramic = restoration.build_prosthetic_crown(self._anatomy)  # It does not wear.
            return (
                ceramic.compute_crown_points(azimuth, radial_fraction, drop_mm)
                * ceramic.axis_scales
            )

        return [Surface(compute_vertices(age), faces) for age in ages]

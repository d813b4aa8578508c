"""The interface that every simulated tooth has, and the recession of its gum."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.simulator.anatomy import evaluate_wave_field, sample_wave_parameters
from raydent.teeth.simulator.wear import START_AGE

RECESSION_MM_PER_YEAR = 0.015


class SimulatedTooth(ABC):
    """One person's tooth, as a scanner would mesh it: open at an irregular gum line."""

    def generate_scan(self, age: float, ring_count: int = 40) -> Surface:
        """Return the tooth at `age` years, with about 3 * ring_count**2 vertices."""
        return self.generate_series([age], gum_age=age, ring_count=ring_count)[0]

    @abstractmethod
    def generate_series(
        self, ages: list[float], gum_age: float, ring_count: int = 40
    ) -> list[Surface]:
        """Return the tooth at `ages`, with the gum line at `gum_age`, so vertices correspond."""


@dataclass(frozen=True)
class GumLine:
    """One person's gum line: its rate of recession and its irregularity."""

    recession_mm_per_year: float
    waves: FloatArray

    @classmethod
    def sample_parameters(cls, rng: np.random.Generator) -> Self:
        """Sample one person's gum line with `rng`."""
        return cls(
            RECESSION_MM_PER_YEAR * rng.lognormal(0, 0.4),
            np.r_[
                sample_wave_parameters(rng, 6, 2, 0.2), sample_wave_parameters(rng, 12, 14, 0.08)
            ],
        )

    def compute_offsets_mm(self, azimuth: FloatArray, age: float) -> FloatArray:
        """Return how far below its regular, young position the gum line is, at each `azimuth`."""
        rim = np.c_[np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)]
        recession_mm = self.recession_mm_per_year * max(age - START_AGE, 0)
        return recession_mm + evaluate_wave_field(rim, self.waves)

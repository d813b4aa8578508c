"""Apply one tooth's outcomes to its scan, and measure them as changes.csv reports them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from raydent.errors import ScanError
from raydent.geometry import radial_map
from raydent.geometry.surface import FloatArray
from raydent.model.change_prediction import ChangeFields
from raydent.model.outcomes import ToothOutcomes, TranslationPlan
from raydent.teeth import displacement
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.holes import find_holes

if TYPE_CHECKING:
    from raydent.model.model import AlignedScan, Model, Translation

type OutcomeName = Literal["slow", "typical", "fast"]
type Outcome = OutcomeName | int  # An integer is one of `TranslationPlan.sample_numbers`.


class SourceMismatchError(ScanError):
    """A tooth is classified as the target domain, and the caller did not specify its source."""


@dataclass(frozen=True, eq=False)
class ToothPrediction:
    """The `outcomes` of one tooth. Raises `SourceMismatchError` if they flag its source."""

    model: Model
    plan: TranslationPlan
    aligned_scan: AlignedScan
    outcomes: ToothOutcomes
    tooth: FdiNumber | None = None
    taper: Callable[[Translation], Translation] | None = None  # For a tooth of a jaw.

    def __post_init__(self) -> None:
        if self.outcomes.is_source_mismatch:
            source, target = self._format_direction()
            raise SourceMismatchError(
                f"matches the target domain {target!r}, not the source domain {source!r}; to "
                f"translate it anyway, pass --from {source} (in Python, source={source!r}; "
                f"over HTTP, from={source})"
            )

    def apply_outcome(self, outcome: Outcome = "typical") -> Translation:
        """Return the scan's translation for `outcome`, which the plan and the model must have."""
        if outcome == "typical":
            return self._median_translation
        if isinstance(outcome, int):
            return self._apply_map(
                self.outcomes.samples_mm[self.plan.sample_numbers.index(outcome)]
            )
        # Fast is the larger loss when ageing, and the larger gain when the wear is undone.
        is_loss = (
            self.plan.source < self.plan.target
            if self.model.pipeline.by_age
            else self._median_translation.change.volume_mm3 < 0
        )
        return self._bound_translations[0 if (outcome == "fast") == is_loss else 1]

    def measure_outcome(self, translation: Translation) -> ChangeFields:
        """Return the row for a result of `apply_outcome`. All outcomes share one interval."""
        low_mm3, high_mm3 = self._volume_interval_mm3
        return ChangeFields(
            *self._format_direction(),
            tooth=self.tooth.number if self.tooth else None,
            side=translation.pose.side,
            volume_change_mm3=round(translation.change.volume_mm3, 3),
            volume_low_mm3=low_mm3,
            volume_high_mm3=high_mm3,
            mean_height_change_mm=round(translation.change.mean_height_mm, 4),
            largest_height_change_mm=round(translation.change.largest_height_mm, 4),
            scanned_fraction=round(translation.scanned_fraction, 3),
            trained_on="simulated teeth" if self.model.metadata.cohort.simulated else "scans",
        )

    @cached_property
    def _bound_translations(self) -> list[Translation]:
        return [self._apply_map(bound_mm) for bound_mm in self.outcomes.bounds_mm]

    @cached_property
    def _median_translation(self) -> Translation:
        return self._apply_map(self.outcomes.median_mm)

    @cached_property
    def _volume_interval_mm3(self) -> tuple[float, float] | tuple[None, None]:
        """The median's volume, plus each bound's difference from it as the maps measure it."""
        if not len(self.outcomes.bounds_mm):
            return None, None
        median_mm3 = self._median_translation.change.volume_mm3
        offset_mm3 = median_mm3 - self._measure_map_volume(self.outcomes.median_mm)
        bounds_mm3 = [offset_mm3 + self._measure_map_volume(m) for m in self.outcomes.bounds_mm]
        return round(min(median_mm3, *bounds_mm3), 3), round(max(median_mm3, *bounds_mm3), 3)

    def _measure_map_volume(self, displacement_mm: FloatArray) -> float:
        scanned_radii = self.aligned_scan.pose.radii
        is_measured = np.isfinite(scanned_radii) | find_holes(scanned_radii)
        radii = np.where(is_measured, self.aligned_scan.crown.radii, np.nan)
        after = radii + radial_map.average_to_coarse_grid(displacement_mm)
        return displacement.measure_change(radii, after, self.model.template).volume_mm3

    def _apply_map(self, displacement_mm: FloatArray) -> Translation:
        translation = self.model.apply_displacement(self.aligned_scan, displacement_mm)
        return self.taper(translation) if self.taper else translation

    def _format_direction(self) -> tuple[str, str]:
        source, target = map(self.model.format_domain_or_age, (self.plan.source, self.plan.target))
        return source, target

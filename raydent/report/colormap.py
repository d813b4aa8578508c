"""The signed colormap of all images and pages: loss is negative and warm, gain is blue."""

from collections.abc import Iterable, Sequence

import numpy as np

from raydent.geometry.surface import FloatArray

Rgb = tuple[int, int, int]

# Repeat scans of one mouth differ by about this much, so a smaller change is not a finding.
NEUTRAL_THRESHOLD_MM = 0.06
DEFAULT_LIMIT_MM = 1.0
TOOTH_COLOR: Rgb = (236, 230, 216)

_LOSS_COLORS: tuple[Rgb, ...] = ((253, 212, 110), (240, 120, 50), (165, 15, 45))
_GAIN_COLORS: tuple[Rgb, ...] = ((175, 218, 240), (75, 150, 210), (25, 60, 150))
_ROUND_LIMITS_MM = (0.2, 0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 3.0, 5.0)
_MAX_OUTLIER_COUNT = 4  # Vertices per panel that may exceed the limit without widening it.


def build_color_stops(limit_mm: float) -> list[tuple[float, Rgb]]:
    """Return `(mm, color)` stops from `-limit_mm` to `limit_mm`.

    The map is discontinuous at the edges of the neutral band. Raises `ValueError` if `limit_mm` is
    inside that band.
    """
    if not limit_mm > NEUTRAL_THRESHOLD_MM:
        raise ValueError(f"limit_mm must exceed {NEUTRAL_THRESHOLD_MM} mm, not {limit_mm}")
    levels_mm = np.linspace(NEUTRAL_THRESHOLD_MM, limit_mm, len(_LOSS_COLORS)).tolist()
    loss_stops = [(-mm, color) for mm, color in zip(levels_mm, _LOSS_COLORS, strict=True)]
    gain_stops = list(zip(levels_mm, _GAIN_COLORS, strict=True))
    return [
        *reversed(loss_stops),
        (-NEUTRAL_THRESHOLD_MM, TOOTH_COLOR),
        (NEUTRAL_THRESHOLD_MM, TOOTH_COLOR),
        *gain_stops,
    ]


def apply_colormap(values_mm: FloatArray, limit_mm: float = DEFAULT_LIMIT_MM) -> FloatArray:
    """Return RGB from 0 to 255 on a new last axis. NaN (not measured) maps to `TOOTH_COLOR`."""
    levels_mm, palette = zip(*build_color_stops(limit_mm), strict=True)
    thresholded_mm = np.where(np.abs(values_mm) > NEUTRAL_THRESHOLD_MM, values_mm, 0)
    return np.stack(
        [np.interp(thresholded_mm, levels_mm, channel) for channel in np.transpose(palette)], -1
    )


def compute_shared_limit(changes_mm: Iterable[FloatArray]) -> float:
    """Return one round limit in mm that covers all of `changes_mm`, except for a few outliers."""
    required_limit_mm = max(map(_compute_robust_maximum, changes_mm), default=0)
    return next(
        (limit for limit in _ROUND_LIMITS_MM if limit >= required_limit_mm), _ROUND_LIMITS_MM[-1]
    )


def format_tick_labels(limit_mm: float, changes_mm: Sequence[FloatArray]) -> list[str]:
    """Label five evenly spaced ticks from `-limit_mm` to `limit_mm`.

    An end label gets the suffix "or more" if any value of `changes_mm` lies beyond that end.
    """
    labels = [
        f"{tick_mm:+.3g}".replace("-", "\N{MINUS SIGN}") if tick_mm else "0"
        for tick_mm in limit_mm * np.linspace(-1, 1, 5)
    ]
    for index, sign in ((0, -1), (-1, 1)):
        if any((sign * change_mm > limit_mm).any() for change_mm in changes_mm):
            labels[index] += " or more"
    return labels


def _compute_robust_maximum(change_mm: FloatArray) -> float:
    """Return the largest magnitude, ignoring at most `_MAX_OUTLIER_COUNT` and 1% of the values."""
    magnitudes_mm = np.sort(np.abs(np.nan_to_num(change_mm)))
    return float(magnitudes_mm[-1 - min(_MAX_OUTLIER_COUNT, len(magnitudes_mm) // 100)])

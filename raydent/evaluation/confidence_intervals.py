"""Point estimates with 95% confidence intervals, from per-tooth measurements."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

# One (numerator, denominator) pair per tooth. The estimate is the ratio of their sums.
Samples = list[tuple[float, float]]
Scores = dict[str, Samples]

_RESAMPLE_COUNT = 1000
# The metrics that are binary per tooth.
_PROPORTION_PREFIXES = ("cov_", "nna_", "accuracy", "own_source", "rejected_", "interval_coverage")


class IntervalEstimate(TypedDict):
    """A point estimate and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def create_mean_samples(values: ArrayLike) -> Samples:
    """Return samples whose point estimate is the mean of `values`."""
    return [(float(value), 1.0) for value in np.ravel(values)]


def pool_scores(parts: Iterable[Scores]) -> Scores:
    """Concatenate the samples of each metric over `parts`."""
    merged: Scores = {}
    for scores in parts:
        for name, samples in scores.items():
            merged.setdefault(name, []).extend(samples)
    return merged


def estimate_intervals(scores: Mapping[str, Samples]) -> dict[str, IntervalEstimate]:
    """Estimate each metric of `scores`, omitting those whose denominators are all zero."""
    return {
        name: estimate_interval(samples, name.startswith(_PROPORTION_PREFIXES))
        for name, samples in scores.items()
        if any(denominator for _, denominator in samples)
    }


def estimate_interval(samples: Samples, is_proportion: bool = False) -> IntervalEstimate:
    """Return a Wilson interval if `is_proportion`, and a Bayesian bootstrap interval otherwise."""
    pairs = np.array(samples)
    value = pairs[:, 0].sum() / pairs[:, 1].sum()
    if is_proportion:
        low, high = _compute_wilson_interval(value, len(pairs))
    else:
        weights = np.random.default_rng(0).exponential(size=(_RESAMPLE_COUNT, len(pairs)))
        sums = weights @ pairs  # Rubin's bootstrap: no resample has an empty denominator.
        low, high = np.quantile(sums[:, 0] / sums[:, 1], [0.025, 0.975])
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}


def _compute_wilson_interval(proportion: float, sample_count: int) -> tuple[float, float]:
    """Return the Wilson interval. A bootstrap has zero width when a few samples all agree."""
    z2 = 1.96**2 / sample_count
    center, half_width = (
        proportion + z2 / 2,
        np.sqrt(z2 * proportion * (1 - proportion) + z2**2 / 4),
    )
    return (center - half_width) / (1 + z2), (center + half_width) / (1 + z2)

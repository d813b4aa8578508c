"""Determine a cohort's domains and their order, and check that each has enough training data."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from raydent.data.age_bands import DEFAULT_BANDS, AgeBand, AgeBands, AgeLimits, parse_age_range
from raydent.data.input_files import InputFile
from raydent.data.manifest import ManifestEntry
from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray
from raydent.progress import print_message

MIN_TRAINING_TEETH = 3  # Per domain. With fewer, no model can be fitted.
MIN_RECOMMENDED_PATIENTS = 20  # Training patients per domain. Fewer cause a warning.
_MIN_FITTED_SPAN_YEARS = 10  # Below this, "young" and "old" would name teeth of one age.
# Groups are age groups only if all three hold. A treatment's before and after differ by less.
_MIN_AGE_GAP_YEARS = 5  # Between the mean ages of the youngest and the oldest group.
_MIN_AGE_GAP_STANDARD_ERRORS = 4  # A few patients can differ in age by chance.
_MIN_ORDERED_PAIR_FRACTION = 0.9  # Of the pairs of patients from two consecutive groups.


@dataclass(frozen=True)
class Domains:
    """The domains of a cohort. The fields are those of `CohortMetadata`."""

    names: list[str]
    by_age: bool
    age_limits: list[AgeLimits] | None


def resolve_domains(
    entries: Sequence[ManifestEntry], bands: AgeBands, manifest: InputFile
) -> Domains:
    """Return the domains in `entries`, youngest first if their ages or their names order them.

    Raises `RaydentError` unless there are two or more, each with `MIN_TRAINING_TEETH` teeth.
    """
    usable_entries = [entry for entry in entries if not entry.rejection_reason]
    present_domains = {entry.domain for entry in usable_entries if entry.domain}
    names = [name for name in bands.names if name in present_domains] + sorted(
        present_domains - set(bands.names)
    )
    training_entries = [entry for entry in usable_entries if entry.split == "train"]
    counts = Counter(entry.domain for entry in training_entries)
    are_bands = present_domains <= set(bands.names)
    if len(names) < 2 or min(counts[name] for name in names) < MIN_TRAINING_TEETH:
        hint = _suggest_bands(training_entries) if are_bands else ""
        count_summary = ", ".join(f"{counts[name]} {name}" for name in names) or "none"
        raise RaydentError(
            f"{manifest}: needs two or more domains, each with at least {MIN_TRAINING_TEETH} "
            f"usable training teeth, but has {count_summary}{hint}"
        )
    if are_bands and all(
        entry.domain == bands.find_domain(entry.age) for entry in usable_entries if entry.age
    ):
        return Domains(names, True, [band.limits for band in bands.bands if band.name in names])
    if ages := _order_groups_by_age(usable_entries, names):
        return Domains(list(ages), True, _compute_age_limits(ages))
    if are_bands:
        return Domains(names, True, None)
    if sorted(name.casefold() for name in names) == sorted(DEFAULT_BANDS.names):
        return Domains(sorted(names, key=lambda name: name.casefold() == "old"), True, None)
    return Domains(names, False, None)


def _order_groups_by_age(
    entries: Sequence[ManifestEntry], names: Sequence[str]
) -> dict[str, FloatArray] | None:
    """Return each group's sorted ages, youngest group first, or None unless they differ by age."""
    visits = {(entry.domain, entry.patient, entry.age) for entry in entries if entry.age}
    ages = {name: np.sort([age for group, _, age in visits if group == name]) for name in names}
    if min(map(len, ages.values())) < 2:
        return None
    ages = dict(sorted(ages.items(), key=lambda item: item[1].mean()))
    youngest, *_, oldest = ages.values()
    standard_error = math.sqrt(sum(group.var(ddof=1) / len(group) for group in (youngest, oldest)))
    min_gap_years = max(_MIN_AGE_GAP_YEARS, _MIN_AGE_GAP_STANDARD_ERRORS * standard_error)
    are_separated = oldest.mean() - youngest.mean() >= min_gap_years and all(
        np.searchsorted(younger, older).mean() / len(younger) >= _MIN_ORDERED_PAIR_FRACTION
        for younger, older in pairwise(ages.values())
    )
    return ages if are_separated else None


def _compute_age_limits(ages: Mapping[str, FloatArray]) -> list[AgeLimits]:
    """Return the range that each group's name gives, or else its sorted `ages` plus a year.

    Groups that overlap meet halfway.
    """

    def find_range(name: str) -> AgeBand:
        youngest, oldest = ages[name][[0, -1]]
        band = parse_age_range(name)
        if band and band.contains_age(youngest) and band.contains_age(oldest):
            return band
        return AgeBand(math.floor(youngest) - 1, math.floor(oldest) + 1, name)

    limits: list[float | None] = [None]
    for younger, older in pairwise(ages):
        high = min(find_range(younger).high, math.ceil(ages[older][-1]))
        low = max(find_range(older).low, math.floor(ages[younger][0]))
        limits += [high, low] if high <= low else [(high + low) / 2] * 2
    return list(zip(limits[::2], [*limits[1::2], None], strict=True))


def generate_domain_warnings(
    entries: Sequence[ManifestEntry], names: Sequence[str]
) -> Iterator[str]:
    """Yield a warning for each domain in `names` with few training patients or no test patient."""
    patient_keys = {(e.domain, e.split, e.patient) for e in entries if not e.rejection_reason}
    counts = Counter((domain, split) for domain, split, _ in patient_keys)
    for name in names:
        if (count := counts[name, "train"]) < MIN_RECOMMENDED_PATIENTS:
            yield (
                f"{name} has too few patients to learn from: {count} in the training split. Below "
                f"about {MIN_RECOMMENDED_PATIENTS}, a model learns individual anatomy instead"
            )
        if not counts[name, "test"]:
            yield f"{name} has no patient in the test split, so it cannot be evaluated"


def apply_default_bands(entries: list[ManifestEntry]) -> tuple[list[ManifestEntry], AgeBands]:
    """Return `entries`, which were read with `DEFAULT_BANDS`, and the bands of their domains.

    If those bands hold too few teeth, `young` and `old` are fitted to the ages, with a message.
    """
    # Rejected rows count, so that missing files cause an error instead of other bands.
    counts = Counter(entry.domain for entry in entries if entry.split == "train")
    usable_entries = [entry for entry in entries if not entry.rejection_reason]
    if min(counts[name] for name in DEFAULT_BANDS.names) >= MIN_TRAINING_TEETH or any(
        entry.age is None or entry.domain != DEFAULT_BANDS.find_domain(entry.age)
        for entry in usable_entries
    ):
        return entries, DEFAULT_BANDS
    text = _fit_bands([entry for entry in usable_entries if entry.split == "train"])
    if text is None:
        return entries, DEFAULT_BANDS
    print_message(
        f"The default bands hold too few training teeth: {counts['young']} under 26 and "
        f"{counts['old']} over 62; using --bands {text}"
    )
    bands = AgeBands.from_string(text)
    return [replace(e, domain=bands.find_domain(e.age)) if e.age else e for e in entries], bands


def _fit_bands(training_entries: Sequence[ManifestEntry]) -> str | None:
    """Return `--bands` for the outer thirds of the ages or, in a small cohort, their halves."""
    ages = [entry.age for entry in training_entries if entry.age]
    if not ages or max(ages) - min(ages) < _MIN_FITTED_SPAN_YEARS:
        return None
    patient_count = len({entry.patient for entry in training_entries})
    fraction = 1 / 3 if patient_count >= 3 * MIN_RECOMMENDED_PATIENTS else 1 / 2
    young_limit, old_limit = (_find_age_threshold(ages, f) for f in (fraction, 1 - fraction))
    return f"young:-{young_limit:g},old:{old_limit:g}-" if young_limit and old_limit else None


def _suggest_bands(training_entries: Sequence[ManifestEntry]) -> str:
    """Return a hint with the two bands that divide the ages most evenly, or "" if infeasible."""
    age = _find_age_threshold([entry.age for entry in training_entries if entry.age], 1 / 2)
    return f"; --bands younger:-{age:g},older:{age:g}- would use every age" if age else ""


def _find_age_threshold(ages: Sequence[float], fraction: float) -> float | None:
    """Return the age with nearest to `fraction` of `ages` below it, and enough on each side."""
    thresholds = [
        (abs(younger_count - fraction * len(ages)), (younger + older) / 2)
        for younger_count, (younger, older) in enumerate(pairwise(sorted(ages)), 1)
        if younger < older and min(younger_count, len(ages) - younger_count) >= MIN_TRAINING_TEETH
    ]
    return min(thresholds)[1] if thresholds else None

"""Determine a scan's source domain or age from its row in a manifest."""

import math

from raydent.data.age_bands import DEFAULT_BANDS, AgeLimits
from raydent.data.manifest import ManifestEntry
from raydent.errors import RaydentError
from raydent.model.model import Model


def resolve_source(model: Model, entry: ManifestEntry) -> str | float | None:
    """Return the entry's age or domain, or None if only the target can determine the source.

    Raises `RaydentError` if the entry's age and group give no domain of `model`, or two.
    """
    if model.age_range:
        if entry.age is None:
            raise RaydentError("has no age in the manifest, which an age model needs")
        return entry.age
    group = (entry.domain or "").casefold().rstrip(".")
    group_domain = next((d for d in model.domains if d.casefold().rstrip(".") == group), None)
    limits = _get_age_limits(model)
    # Where two domains meet, the older takes that age, as in `AgeBands`.
    age_domains = [
        name
        for name, (low, high) in limits.items()
        if entry.age and (low or 0) <= entry.age <= (high or math.inf)
    ]
    if group_domain:
        if age_domains and group_domain not in age_domains:
            raise RaydentError(
                f"age {entry.age:g} is in the domain {age_domains[-1]!r}, which contradicts "
                f"group {entry.domain!r}"
            )
        return group_domain
    if age_domains:
        return age_domains[-1]
    if entry.age and limits:
        ranges = ", ".join(f"{name}: {_format_limits(*limits[name])}" for name in limits)
        raise RaydentError(
            f"age {entry.age:g} is in none of this model's domains ({ranges}); give its group, "
            "or train with --translator age"
        )
    if entry.domain or len(model.domains) > 2 or model.metadata.cohort.by_age:
        cause = f"group {entry.domain!r} is not one" if entry.domain else "its row needs one"
        raise RaydentError(f"{cause} of this model's groups: {', '.join(model.domains)}")
    return None


def _format_limits(low: float | None, high: float | None) -> str:
    if low is None:
        return f"up to {high:g}"
    return f"from {low:g}" if high is None else f"{low:g} to {high:g}"


def _get_age_limits(model: Model) -> dict[str, AgeLimits]:
    """Return each domain's ages. Unless they are stored, `young` and `old` have the defaults."""
    cohort = model.metadata.cohort
    if cohort.age_limits:
        return dict(zip(cohort.domains, cohort.age_limits, strict=True))
    if [name.casefold() for name in cohort.domains] == DEFAULT_BANDS.names:
        return dict(zip(cohort.domains, (band.limits for band in DEFAULT_BANDS.bands), strict=True))
    return {}

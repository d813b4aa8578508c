"""Resolve the names of a model's domains, or ages in years, to a source and a target."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from raydent.errors import RaydentError
from raydent.model.outcomes import TranslationPlan

# The source and the target: domain indices, or ages in years.
TranslationDirection = tuple[float, float]

AGE_MARGIN_YEARS = 5  # How far an age model extrapolates beyond its training ages.


@dataclass(frozen=True)
class DirectionResolver:
    """The directions of a model with `domains`, or of an age model if `age_range` is not None."""

    domains: list[str]
    age_range: tuple[float, float] | None

    @property
    def accepted_ages(self) -> tuple[float, float] | None:
        """`age_range`, extended by the years over which the model extrapolates."""
        if not self.age_range:
            return None
        return max(self.age_range[0] - AGE_MARGIN_YEARS, 0), self.age_range[1] + AGE_MARGIN_YEARS

    def resolve_direction(
        self, to: str | float, source: str | float | None
    ) -> TranslationDirection:
        """Raises `RaydentError` for an unknown name, or if `source` is None and is required."""
        target = self._parse_domain_or_age(to)
        if source is not None:
            return self._parse_domain_or_age(source), target
        if self.age_range:
            raise RaydentError(
                "`from` is required by an age model: specify how old the patient was"
            )
        if len(self.domains) > 2:
            raise RaydentError(f"`from` is required: choose one of {', '.join(self.domains)}")
        return 1 - target, target

    def describe_extrapolation(self, plans: Iterable[TranslationPlan]) -> str | None:
        """Return a notice that names the ages in `plans` outside `age_range`, or None."""
        if not self.age_range:
            return None
        min_age, max_age = self.age_range
        all_ages = {age for plan in plans for age in (plan.source, plan.target)}
        ages = [f"{age:g}" for age in sorted(all_ages) if not min_age <= age <= max_age]
        if not ages:
            return None
        subject = f"Age {ages[0]} is" if len(ages) == 1 else f"Ages {', '.join(ages)} are"
        return (
            f"{subject} outside the training ages, {min_age:g} to {max_age:g}: "
            "the change is extrapolated."
        )

    def _parse_domain_or_age(self, name: str | float) -> float:
        if self.age_range and self.accepted_ages:
            with suppress(ValueError):
                if self.accepted_ages[0] <= float(name) <= self.accepted_ages[1]:
                    return float(name)
            min_age, max_age = self.age_range
            raise RaydentError(
                f"age {name!r}: this model knows ages {min_age:g} to {max_age:g}, and "
                f"extrapolates at most {AGE_MARGIN_YEARS} years beyond them"
            )
        folded_domains = [domain.casefold() for domain in self.domains]
        if str(name).casefold() not in folded_domains:
            raise RaydentError(f"no domain {name!r}: this model knows {', '.join(self.domains)}")
        return folded_domains.index(str(name).casefold())

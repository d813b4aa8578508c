"""Named age ranges, which map ages to domains."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from raydent.errors import RaydentError

_BAND = re.compile(r"([^\W\d][\w -]*?)\s*[:=]\s*(\d+\.?\d*)?\s*-\s*(\d+\.?\d*)?")
_AGE_RANGE = re.compile(
    r"(?P<low>\d+) ?[-\u2013] ?(?P<high>\d+)|(?P<minimum>\d+) ?\+"
    r"|(?:>=?|\u2265) ?(?P<above>\d+)|(?:<=?|\u2264) ?(?P<below>\d+)"
)

type AgeLimits = tuple[float | None, float | None]  # In years. None is an open end.


@dataclass(frozen=True, order=True)
class AgeBand:
    """A named age range in years. An open end is infinite."""

    low: float
    high: float
    name: str

    @property
    def limits(self) -> AgeLimits:
        """`low` and `high` in a form that JSON can store."""
        low, high = (limit if math.isfinite(limit) else None for limit in (self.low, self.high))
        return low, high

    def contains_age(self, age: float) -> bool:
        """A finite range is inclusive. "Under 26" and "over 62" are exclusive, as in the paper."""
        if math.isinf(self.high - self.low):
            return self.low < age < self.high
        return self.low <= age <= self.high


@dataclass(frozen=True)
class AgeBands:
    """Non-overlapping age bands, one per domain."""

    bands: tuple[AgeBand, ...]  # Youngest first.

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Parse `text`, such as "young:-26,middle:40-55,old:62-".

        Raises `RaydentError` if a band is invalid, bands overlap, or there are fewer than two.
        """
        bands = sorted(_parse_band(part.strip()) for part in text.split(","))
        if len({band.name.casefold() for band in bands}) < max(len(bands), 2):
            raise RaydentError(f"--bands {text}: needs two or more bands with different names")
        for younger, older in pairwise(bands):
            if younger.high > older.low:
                raise RaydentError(f"--bands {text}: {younger.name} and {older.name} overlap")
        return cls(tuple(bands))

    @property
    def names(self) -> list[str]:
        return [band.name for band in self.bands]

    def find_domain(self, age: float) -> str | None:
        """Return the band name for `age`, or None. A shared boundary belongs to the older band."""
        return next((band.name for band in reversed(self.bands) if band.contains_age(age)), None)


def parse_age_range(name: str) -> AgeBand | None:
    """Return the ages that a group named "18-25", "63+", "<26" or ">62" can contain, or None."""
    match = _AGE_RANGE.fullmatch(name)
    if match is None:
        return None
    low = match["low"] or match["minimum"] or match["above"] or "-inf"
    high = match["high"] or match["below"] or "inf"
    # The margin allows for ages that were rounded before they were grouped.
    return AgeBand(float(low) - 1, float(high) + 1, name)


def _parse_band(text: str) -> AgeBand:
    if (match := _BAND.fullmatch(text)) and (match[2] or match[3]):
        band = AgeBand(float(match[2] or "-inf"), float(match[3] or "inf"), match[1])
        if band.low <= band.high:
            return band
    raise RaydentError(f"--bands: {text!r} is not like young:-26, middle:40-55 or old:62-")


DEFAULT_BANDS = AgeBands.from_string("young:-26,old:62-")

"""Parse ages, and compute them from birth dates and scan dates."""

import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Literal

from raydent.errors import RaydentError

MAX_AGE = 120
# De-identified data replaces the highest ages by a bound. A lower bound denotes an age group.
_MIN_TOP_CODED_AGE = 80

type DateOrder = Literal["day_first", "month_first"]

_YEAR_UNIT = r"\s*(?:y|yo|y/o|yrs?\.?|years?)(?: old)?"
_EXACT_AGE = re.compile(rf"\+?(\d+(?:[.,]\d*)?(?:e\+?\d\d?)?)(?:{_YEAR_UNIT})?")
_YEARS_AND_MONTHS = re.compile(rf"(\d+){_YEAR_UNIT},?\s*(0?\d|1[01])\s*(?:m|mos?|months?)")
_TOP_CODED_AGE = re.compile(
    rf"(?P<prefix>>=|\u2265|>|over)?\s*(?P<bound>\d{{2,3}})(?:{_YEAR_UNIT})?"
    rf"\s*(?P<suffix>\+|(?:or|and) (?:older|over|above))?(?:{_YEAR_UNIT})?"
)
_TIME_OF_DAY = re.compile(r"(?:t|,?\s+)\d\d?:\d\d.*")
_ORDERED_FORMATS: dict[DateOrder, str] = {"day_first": "%d %m %Y", "month_first": "%m %d %Y"}
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def parse_age(text: str) -> float:
    """Return the age in years. A top-coded age, such as "90+" or ">89", gives its lowest value."""
    lowered = text.lower()
    if match := _EXACT_AGE.fullmatch(lowered):
        age = float(match[1].replace(",", "."))
    elif match := _YEARS_AND_MONTHS.fullmatch(lowered):
        age = round(float(match[1]) + int(match[2]) / 12, 3)
    else:
        age = parse_top_coded_age(text) or 0
    if 0 < age <= MAX_AGE:
        return age
    raise RaydentError(f"age {text!r} is not a number of years above 0 and up to {MAX_AGE}")


def parse_top_coded_age(text: str) -> float | None:
    """Return the lowest age that a bound such as "90+" allows, or None if `text` is not one."""
    match = _TOP_CODED_AGE.fullmatch(text.lower())
    if not match or not (match["prefix"] or match["suffix"]):
        return None
    lowest_age = float(match["bound"]) + (match["prefix"] in (">", "over"))
    return lowest_age if lowest_age >= _MIN_TOP_CODED_AGE else None


def infer_date_orders(header: str, texts: Iterable[str]) -> set[DateOrder]:
    """Return the order that `header` states, as "(dd/mm/yyyy)" does, or those `texts` prove."""
    if match := re.search(r"[(\[]\s*(d+\Wm+|m+\Wd+)\Wy+", header.lower()):
        return {"day_first" if match[1].startswith("d") else "month_first"}
    return {order for text in texts if len(dates := _list_dates(text)) == 1 for order in dates}


def parse_date(text: str, column: str, orders: set[DateOrder]) -> date:
    """Parse `text`. If day and month can be exchanged, `orders` must hold exactly one order."""
    dates = _list_dates(text)
    if not dates:
        raise RaydentError(
            f"{column} {text!r} is not a valid date with a four-digit year; write it as YYYY-MM-DD"
        )
    if len(set(dates.values())) == 1:
        return next(iter(dates.values()))
    if len(orders) == 1:
        return dates[next(iter(orders))]
    raise RaydentError(
        f"{column} {text!r} is ambiguous: day first it is {dates['day_first']}, month first "
        f"{dates['month_first']}; write it as YYYY-MM-DD, or add (dd/mm/yyyy) or (mm/dd/yyyy) "
        "to the header"
    )


def compute_age(birth_date: date, scan_date: date) -> float:
    """Return the age in years on `scan_date`. It is an integer on a birthday."""

    def get_birthday(year: int) -> date:
        last_day = calendar.monthrange(year, birth_date.month)[1]
        return date(year, birth_date.month, min(birth_date.day, last_day))

    years = scan_date.year - birth_date.year - (scan_date < get_birthday(scan_date.year))
    if scan_date <= birth_date or years >= MAX_AGE:
        raise RaydentError(
            f"birth_date {birth_date} and scan_date {scan_date} do not give an age "
            f"between 0 and {MAX_AGE}"
        )
    elapsed_days = (scan_date - get_birthday(birth_date.year + years)).days
    return round(years + elapsed_days / 366, 3)


@lru_cache(maxsize=65_536)
def _list_dates(text: str) -> dict[DateOrder, date]:
    """Return the date that `text` denotes in each order for which it is valid."""
    text = _TIME_OF_DAY.sub("", text.lower())
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", text)
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text)
    fields = " ".join(re.findall(r"\d+|[^\W\d]+", text))
    dates: dict[DateOrder, date] = {}
    for order, ordered_format in _ORDERED_FORMATS.items():
        for date_format in (ordered_format, *_UNAMBIGUOUS_FORMATS):
            with suppress(ValueError):
                dates[order] = date.strptime(fields, date_format)
                break
    return dates

"""Parse the cells of one manifest row."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date

from raydent.data.ages import (
    DateOrder,
    compute_age,
    infer_date_orders,
    parse_age,
    parse_date,
    parse_top_coded_age,
)
from raydent.data.identifiers import normalize_identifier
from raydent.data.manifest_table import ManifestRow, ManifestTable
from raydent.data.workbook import describe_cell_error
from raydent.errors import RaydentError

_DATE_COLUMNS = ("birth_date", "scan_date")
_MISSING_VALUES = {
    *["", "-", "--", "\u2013", "\u2014", ".", "?"],
    *["na", "n/a", "n.a.", "<na>", "nan", "nat", "none", "null", "unknown", "missing"],
}
# Spreadsheets export booleans in the user's language.
_FALSE_VALUES = {
    *["0", "f", "false", "n", "no"],
    *["nein", "non", "nee", "nej", "falsch", "faux", "falso", "onwaar", "falsk"],
}
_TRUE_VALUES = {
    *["1", "t", "true", "x", "y", "yes"],
    *["ja", "oui", "si", "sí", "wahr", "vrai", "verdadero", "vero", "waar", "sand"],
}
_INCLUDE_VALUES = {"include", "included", "keep"}
_EXCLUDE_VALUES = {"exclude", "excluded"}
_AGE_TOLERANCE_YEARS = 1  # A stated age is usually rounded down to whole years.


def is_missing_value(text: str) -> bool:
    """Return whether `text` is blank or a placeholder such as "n/a"."""
    return normalize_identifier(text).lower() in _MISSING_VALUES


def infer_column_date_orders(table: ManifestTable) -> dict[str, set[DateOrder]]:
    """Return each date column's day and month orders: its own, or else the other column's."""
    orders = {
        column: infer_date_orders(table.get_header(column), {r.cells[column] for r in table.rows})
        for column in _DATE_COLUMNS
    }
    return {column: orders[column] or set().union(*orders.values()) for column in orders}


@dataclass
class RowParser:
    """Parses the cells of `row`. An invalid cell gives None and appends its cause to `problems`."""

    row: ManifestRow
    date_orders: dict[str, set[DateOrder]]
    problems: list[str] = field(default_factory=list)

    def parse_cell[T](self, column: str, parse: Callable[[str], T]) -> T | None:
        """Return `parse` of the cell in `column`, or None if it is missing or invalid."""
        text = unicodedata.normalize("NFKC", self.row.cells[column])  # Converts full-width digits.
        try:
            return None if is_missing_value(text) or describe_cell_error(text) else parse(text)
        except RaydentError as error:
            self.problems.append(str(error))
            return None

    def parse_date_cell(self, column: str) -> date | None:
        """Return the date in `column`, or None if it is missing, invalid or ambiguous."""
        return self.parse_cell(
            column, lambda text: parse_date(text, column, self.date_orders[column])
        )

    def resolve_age(self) -> float | None:
        """Return the `age` cell, checked against the dates, or else the age that they give."""
        stated_age = self.parse_cell("age", parse_age)
        date_parser = RowParser(self.row, self.date_orders)
        birth_date, scan_date = map(date_parser.parse_date_cell, _DATE_COLUMNS)
        if birth_date is None or scan_date is None:
            if stated_age is None and self.row.cells["scan_date"]:
                self.problems += date_parser.problems
            return stated_age
        try:
            computed_age = compute_age(birth_date, scan_date)
        except RaydentError as error:
            self.problems.append(str(error))
            return None
        is_top_coded = parse_top_coded_age(self.row.cells["age"]) is not None
        if stated_age is None or (is_top_coded and computed_age >= stated_age):
            return computed_age
        if abs(computed_age - stated_age) > _AGE_TOLERANCE_YEARS:
            self.problems.append(
                f"age {self.row.cells['age']!r} contradicts birth_date {birth_date} and "
                f"scan_date {scan_date}, which give {computed_age:.1f}"
            )
        return stated_age

    def find_exclusion(self, has_include_column: bool) -> str | None:
        """Return why the `exclude` or `include` cell excludes the row, or None."""
        exclude, include = self.row.cells["exclude"], self.row.cells["include"]
        exclude_value = normalize_identifier(exclude).lower()
        if exclude_value in _TRUE_VALUES | _EXCLUDE_VALUES:
            return "excluded in the manifest"
        if exclude_value not in _MISSING_VALUES | _FALSE_VALUES | _INCLUDE_VALUES:
            return f"excluded in the manifest: {exclude}"
        is_included = normalize_identifier(include).lower() in _TRUE_VALUES | _INCLUDE_VALUES
        if has_include_column and not is_included:
            return f"excluded in the manifest: include is {include!r}"
        return None

"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Where the list separator is a semicolon or a tab, a new cell starts after each one.
_FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-=+@])')


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `rows` as CSV, with columns in order of first use. None and NaN are left blank.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if not rows:
        return ""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(format_cell, columns))
    writer.writerows([format_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def format_cell(value: Any) -> str:
    """Return `value` as the text of one cell, which a spreadsheet will not run as a formula."""
    if value is None or value != value:
        return ""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", text)

"""Update changes.csv and rejected.csv, which a user may have annotated and saved again."""

import codecs
import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from raydent.csv_export import format_cell

CHANGES_FILE_NAME = "changes.csv"
REJECTED_FILE_NAME = "rejected.csv"
_KEY_COLUMNS = ("file", "side", "tooth")
_MARKER_COLUMNS = {CHANGES_FILE_NAME: "volume_change_mm3", REJECTED_FILE_NAME: "rejection_reason"}


@dataclass
class ChangeTable:
    """Cells are kept byte for byte, so that a user's text survives in any encoding."""

    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    delimiter: str = ","
    preamble: str = ""  # A byte order mark, and any lines above the header.

    @classmethod
    def parse(cls, content: bytes, file_name: str = CHANGES_FILE_NAME) -> Self | None:
        """Return the table in `content`, or None if it lacks the columns of `file_name`."""
        marker_column = _MARKER_COLUMNS[file_name]
        byte_order_mark = "\ufeff" * content.startswith(codecs.BOM_UTF8)
        text = content.decode("utf-8-sig", "surrogateescape")
        lines = io.StringIO(text, newline="").readlines()
        header_index = next((i for i, line in enumerate(lines) if marker_column in line), 0)
        for delimiter in ",;\t":
            try:
                columns, *rows = csv.reader(lines[header_index:] or [""], delimiter=delimiter)
            except csv.Error:
                continue
            if set(columns) >= {"file", marker_column}:
                return cls(
                    columns, rows, delimiter, byte_order_mark + "".join(lines[:header_index])
                )
        return None

    def select_listed_files(self, names: Iterable[str]) -> set[str]:
        """Return the `names` that have a row in the table."""
        cells = {self._get_cell(row, "file") for row in self.rows}
        return {name for name in names if _format_name(name) in cells}

    def update_rows(self, rows_by_file: Mapping[str, Iterable[Mapping[str, object]]]) -> None:
        """Replace the rows of each file. Columns that the user added stay with their tooth."""
        new_rows = [
            {"file": _format_name(name)}
            | {key: self._format_value(value) for key, value in row.items()}
            for name, rows in rows_by_file.items()
            for row in rows
        ]
        self._add_columns(dict.fromkeys(column for row in new_rows for column in row))
        names = set(map(_format_name, rows_by_file))
        replaced: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
        for old_row in self.rows:
            file, side, tooth = (self._get_cell(old_row, column) for column in _KEY_COLUMNS)
            replaced[file, side][tooth] = old_row
        self.rows = [row for row in self.rows if self._get_cell(row, "file") not in names]
        blank_row = [""] * len(self.columns)
        for new_row in new_rows:
            key = tuple(new_row.get(column, "") for column in _KEY_COLUMNS)
            # A single tooth's number is optional, so a blank one matches any number.
            matches = (row for old, row in replaced[key[:2]].items() if "" in (old, key[2]))
            previous = replaced[key[:2]].get(key[2]) or next(matches, blank_row)
            cells = zip(self.columns, previous, strict=True)
            self.rows.append([new_row.get(column, cell) for column, cell in cells])

    def serialize(self) -> bytes:
        """Return the CSV content, with the original delimiter and preamble."""
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter).writerows([self.columns, *self.rows])
        return (self.preamble + text.getvalue()).encode("utf-8", "surrogateescape")

    def _add_columns(self, names: Iterable[str]) -> None:
        """Append missing columns after every existing cell, and pad all rows to one length."""
        width = max(map(len, [self.columns, *self.rows]))
        self.columns += [""] * (width - len(self.columns))
        self.columns += [name for name in names if name not in self.columns]
        self.rows = [row + [""] * (len(self.columns) - len(row)) for row in self.rows]

    def _get_cell(self, row: list[str], column: str) -> str:
        index = self.columns.index(column) if column in self.columns else len(row)
        return row[index] if index < len(row) else ""

    def _format_value(self, value: object) -> str:
        # A spreadsheet separates cells with semicolons where the decimal separator is a comma.
        if self.delimiter == ";" and isinstance(value, float):
            return format_cell(value).replace(".", ",")
        return format_cell(value)


def _format_name(name: str) -> str:
    """Return a file name as changes.csv holds it. Bytes that are not UTF-8 become `\\xNN`."""
    return format_cell(os.fsencode(name).decode("utf-8", "backslashreplace"))

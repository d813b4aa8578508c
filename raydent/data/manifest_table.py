"""Find the manifest's table in a CSV, TSV or workbook, and read its cells as text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from raydent.data import workbook
from raydent.data.input_files import InputFile, get_file_size
from raydent.data.manifest_columns import (
    COLUMN_NAMES,
    is_header_row,
    map_columns,
    normalize_header,
)
from raydent.data.text_encoding import decode_text
from raydent.data.workbook import Grid, describe_cell_error, format_column_letters
from raydent.errors import RaydentError

_SEPARATORS = ",;\t|"
_MAX_HEADER_ROW = 50
_MAX_BYTES = 50_000_000
_MAX_LINES = 2_000_000  # Exceeds the row count of a spreadsheet exported with its empty rows.
_MAX_ROWS = 500_000
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d*)?")


@dataclass(frozen=True)
class ManifestRow:
    """`cells` has every known column, blank if absent. With `errors`, the cells are unreliable."""

    number: int
    cells: dict[str, str]
    errors: list[str]


@dataclass(frozen=True)
class ManifestTable:
    """The header, and the non-empty rows below it by row number."""

    header: list[str]
    column_indices: dict[str, int]
    records: dict[int, list[str]]

    @cached_property
    def rows(self) -> list[ManifestRow]:
        """The rows that have a value in a known column."""
        rows = []
        for number, record in self.records.items():
            cells = {
                column: record[index] if index < len(record) else ""
                for column, index in self.column_indices.items()
            }
            if any(cells.values()):
                errors = list(self._find_row_errors(number, record))
                rows.append(ManifestRow(number, dict.fromkeys(COLUMN_NAMES, "") | cells, errors))
        return rows

    @cached_property
    def unread_headers(self) -> list[str]:
        """The other columns that contain values, except an unnamed row index as pandas writes."""
        headers = []
        for index, header in enumerate(self.header):
            values = self._column_values[index]
            is_unnamed = normalize_header(header) in ("", "unnamed0")
            is_row_index = index == 0 and is_unnamed and len(values) == len(self.records)
            if values and not is_row_index and index not in self.column_indices.values():
                headers.append(header or f"column {format_column_letters(index)}")
        return headers

    def get_header(self, column: str) -> str:
        """Return the header cell of `column`, or "" if the column is absent."""
        return self.header[self.column_indices[column]] if column in self.column_indices else ""

    @cached_property
    def _column_values(self) -> list[set[str]]:
        values: list[set[str]] = [set() for _ in self.header]
        for record in self.records.values():
            for column_values, cell in zip(values, record, strict=False):
                column_values.add(cell)
        return [column_values - {""} for column_values in values]

    @cached_property
    def _required_cell_count(self) -> int:
        """The number of cells up to the last column that can hold an age, a tooth or a patient."""
        optional_indices = {self.column_indices.get(name) for name in ("exclude", "split")}
        numeric_indices = {
            index
            for index, values in enumerate(self._column_values)
            if any(map(_NUMBER.fullmatch, values))
        }
        return max((numeric_indices | {*self.column_indices.values()}) - optional_indices) + 1

    @cached_property
    def _named_cell_count(self) -> int:
        return max(index for index, header in enumerate(self.header) if header) + 1

    def _find_row_errors(self, number: int, record: Sequence[str]) -> Iterator[str]:
        if any(record[len(self.header) :]):
            yield f"row {number} has more cells than the header: quote any that contain a separator"
        elif self._may_be_shifted(record):
            yield (
                f"row {number} has fewer cells ({len(record)}) than the header "
                f"({self._named_cell_count}): keep the separators of blank cells"
            )
        for column, index in self.column_indices.items():
            if index < len(record) and (error := describe_cell_error(record[index])):
                yield f"cell {format_column_letters(index)}{number} ({column}) {error}"

    def _may_be_shifted(self, record: Sequence[str]) -> bool:
        """Return whether a short `record` may lack an inner cell, not only trailing blank ones."""
        if len(record) >= self._named_cell_count:
            return False
        if len(record) < min(self._required_cell_count, self._named_cell_count):
            return True
        if len(record) > self._required_cell_count:
            return False
        omitted_columns = self._column_values[len(record) :]
        return not record[-1] or any(record[-1] in values for values in omitted_columns)


def read_table(path: InputFile) -> ManifestTable:
    """Read the table in `path`, or raise a `RaydentError` that does not name the file."""
    grid = _read_grid(path)
    header_index = _find_header_index(grid)
    if header_index is None:
        first_row = next((row for row in grid if any(row)), None)
        description = (
            "it is empty"
            if first_row is None
            else f"its first row is {', '.join(first_row)[:80]!r}"
        )
        raise RaydentError(
            "needs a header row with 'file', and 'age', 'group' or 'birth_date' and 'scan_date'; "
            + description
        )
    header = grid[header_index]
    for index, cell in enumerate(header):
        if error := describe_cell_error(cell):
            raise RaydentError(
                f"header cell {format_column_letters(index)}{header_index + 1} {error}"
            )
    column_indices = map_columns(header)
    records = {}
    for number, record in enumerate(grid[header_index + 1 :], header_index + 2):
        if not any(record):
            continue
        if not is_header_row(record):
            records[number] = record
        elif map_columns(record) != column_indices:
            raise RaydentError(
                f"row {number} is a second header, with other columns than row {header_index + 1}; "
                "merge the two tables"
            )
        if len(records) > _MAX_ROWS:
            raise RaydentError(f"lists too many scans: the limit is {_MAX_ROWS:,}")
    table = ManifestTable(header, column_indices, records)
    if not table.rows:
        raise RaydentError("lists no scans below its header")
    return table


def _read_grid(path: InputFile) -> Grid:
    if not path.is_file():
        is_directory = isinstance(path, Path) and path.is_dir()
        raise RaydentError("is a directory, not a manifest" if is_directory else "no such file")
    if get_file_size(path) > _MAX_BYTES:
        raise RaydentError(f"is too large: the limit is {_MAX_BYTES // 10**6} MB")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise RaydentError(f"cannot be read: {error.strerror or error}") from None
    if path.suffix.lower() in workbook.SUFFIXES:
        return _read_workbook_grid(content, path.suffix)
    return _read_text_grid(content)


def _read_text_grid(content: bytes) -> Grid:
    text = io.StringIO(decode_text(content), newline=None).read()
    if text.count("\n") > _MAX_LINES:
        raise RaydentError(f"has too many lines: the limit is {_MAX_LINES:,}")
    leading_lines = text.split("\n", _MAX_HEADER_ROW)[:_MAX_HEADER_ROW]
    for separator in _SEPARATORS:
        if _find_header_index([line.split(separator) for line in leading_lines]) is not None:
            break
    else:
        separator = ","
    # Without `strict`, an unclosed quote silently merges all later rows into one cell.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    grid: Grid = []
    try:
        grid.extend([_unwrap_text_cell(cell) for cell in row] for row in reader)
    except csv.Error as error:
        raise RaydentError(f"row {len(grid) + 1} has a misplaced quote ({error})") from None
    return grid


def _unwrap_text_cell(cell: str) -> str:
    """Exports write ="007" to prevent a spreadsheet from converting the text to a number."""
    cell = cell.strip()
    return cell[2:-1].strip() if cell.startswith('="') and cell.endswith('"') else cell


def _read_workbook_grid(content: bytes, suffix: str) -> Grid:
    grids = workbook.read_sheets(content, suffix)
    sheet_names = [name for name, grid in grids.items() if _find_header_index(grid) is not None]
    if len(sheet_names) > 1:
        raise RaydentError(f"has a manifest on each of the sheets {sheet_names}; keep one")
    if sheet_names:
        return grids[sheet_names[0]]
    if grid := next(filter(None, grids.values()), None):
        return grid
    raise RaydentError("has no values on any visible sheet; hidden sheets are ignored")


def _find_header_index(grid: Grid) -> int | None:
    rows = enumerate(grid[:_MAX_HEADER_ROW])
    return next((index for index, row in rows if is_header_row(row)), None)

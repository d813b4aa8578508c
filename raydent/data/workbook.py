"""Read the sheets of a workbook as rows of text."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from raydent.data.xlsx_formulas import CellIndex, find_uncached_formulas, parse_column_letters
from raydent.errors import RaydentError

SUFFIXES = (".xlsx", ".xlsm", ".xls")
_MAX_CELL_COUNT = 20_000_000  # Between A1 and a sheet's last row and column, filled or not.
_MAX_UNPACKED_BYTES = 500_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^<>/]*><(?!/)')

_UNCACHED_FORMULA = "#UNCACHED!"
# Error values as spreadsheets display and export them, such as #REF! or its German form #BEZUG!.
_ERROR_VALUE = re.compile(
    r"#(?:N/[ABD]|NV|GETTING_DATA|[¡¿]?[A-ZÀ-Ý][A-ZÀ-Ý/0.]+[!?]|##+)|Err:\d{3}"
)

Grid = list[list[str]]


def read_sheets(content: bytes, suffix: str) -> dict[str, Grid]:
    """Return the visible worksheets. `describe_cell_error` identifies cells without a value."""
    try:
        if is_archive := zipfile.is_zipfile(io.BytesIO(content)):
            _check_size_limits(content)
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            uncached_cells = find_uncached_formulas(content) if is_archive else {}
            return {
                sheet.name: _build_grid(
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=True),
                    uncached_cells.get(sheet.name, []),
                )
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
                and sheet.typ == SheetTypeEnum.WorkSheet
            }
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, KeyError) as error:
        raise RaydentError(f"cannot be read as a {suffix} workbook: {error}") from None


def describe_cell_error(text: str) -> str | None:
    """Return why a cell of a workbook, or of its CSV export, has no value; None if it has one."""
    if text == _UNCACHED_FORMULA:
        return "is a formula without a cached value; open and save the file in a spreadsheet"
    return f"contains the error value {text}" if _ERROR_VALUE.fullmatch(text) else None


def format_column_letters(column_index: int) -> str:
    """Return the spreadsheet name of a zero-based column: A for 0, AA for 26."""
    quotient, remainder = divmod(column_index, 26)
    return (format_column_letters(quotient - 1) if quotient else "") + chr(ord("A") + remainder)


def _check_size_limits(content: bytes) -> None:
    """calamine allocates every cell up to the last, and aborts the process if out of memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > _MAX_UNPACKED_BYTES:
            raise RaydentError(f"unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB")
        for part in parts:
            cells = _FILLED_CELL.findall(archive.read(part)) or [(b"A", b"1")]
            column = max({letters.decode() for letters, _ in cells}, key=parse_column_letters)
            row = max(int(digits) for _, digits in cells)
            if parse_column_letters(column) * row > _MAX_CELL_COUNT:
                raise RaydentError(
                    f"has a sheet that reaches row {row:,} and column {column}; "
                    "clear the cells outside the table"
                )


def _build_grid(sheet: CalamineSheet, uncached_cells: Sequence[CellIndex]) -> Grid:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = [list(map(_format_cell, row)) for row in rows]
    for row_index, column_index in uncached_cells:
        grid.extend([] for _ in range(len(grid), row_index + 1))
        grid[row_index].extend([""] * (column_index + 1 - len(grid[row_index])))
        grid[row_index][column_index] = _UNCACHED_FORMULA
    width = max(map(len, grid), default=0)
    for row in grid:
        row.extend([""] * (width - len(row)))
    # A patient or an age merged down over several teeth belongs to each of them.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]
    return grid


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value if describe_cell_error(cell.value) else "#ERROR!"
    # A workbook stores 16 as 16.0.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()

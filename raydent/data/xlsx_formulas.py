"""Find the formulas of an XLSX file that have no cached value. calamine reads them as blank."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

type CellIndex = tuple[int, int]  # Zero-based row and column.


def find_uncached_formulas(content: bytes) -> dict[str, list[CellIndex]]:
    """Return the cells of the file `content` that have an uncached formula, by sheet name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        # XlsxWriter stores 0 for every formula and requests a recalculation with this attribute.
        zero_is_placeholder = any(
            element.get("fullCalcOnLoad") in ("1", "true")
            for element in workbook.iterfind("{*}calcPr")
        )
        uncached_cells = {}
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            ids = (value for name, value in sheet.items() if name.endswith("}id"))
            if target := targets.get(next(ids, None)):
                with archive.open(posixpath.join("/xl", target).lstrip("/")) as stream:
                    uncached_cells[sheet.attrib["name"]] = [
                        index
                        for index, cell in _iterate_cells(stream)
                        if _is_uncached_formula(cell, zero_is_placeholder)
                    ]
        return uncached_cells


def parse_column_letters(letters: str) -> int:
    """Return the one-based number of a spreadsheet column: 1 for A, 27 for AA."""
    return sum((ord(letter) - ord("@")) * 26**power for power, letter in enumerate(letters[::-1]))


def _iterate_cells(stream: IO[bytes]) -> Iterator[tuple[CellIndex, ElementTree.Element]]:
    """A row or cell without the optional `r` attribute follows the previous one."""
    row_number = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row_number, column_number = int(element.get("r", row_number + 1)), 0
        for cell in element.iterfind("{*}c"):
            letters = re.match(r"[A-Z]+", cell.get("r", ""))
            column_number = parse_column_letters(letters[0]) if letters else column_number + 1
            yield (row_number - 1, column_number - 1), cell
        element.clear()


def _is_uncached_formula(cell: ElementTree.Element, zero_is_placeholder: bool) -> bool:
    if cell.find("{*}f") is None or cell.find("{*}is") is not None:
        return False
    value = cell.findtext("{*}v")
    if cell.get("t") == "str":
        return value is None  # An empty string is a valid result.
    return not value or (zero_is_placeholder and value == "0")

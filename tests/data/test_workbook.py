"""Workbook cells that have no usable value, and hidden sheets."""

import zipfile
from datetime import date

import openpyxl
import pytest

from raydent.data.manifest import read_manifest
from raydent.errors import RaydentError

HEADER = ["file", "patient", "age", "exclude"]


def create_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def read_workbook(workbook, directory, xml_replacements=()):
    """Save `workbook`, apply the (old, new) `xml_replacements` to its parts, and read it."""
    for name in ("a.ply", "b.ply"):
        (directory / name).touch()
    workbook.save(directory / "original.xlsx")
    with zipfile.ZipFile(directory / "original.xlsx") as source:
        parts = {name: source.read(name).decode() for name in source.namelist()}
    for old, new in xml_replacements:
        assert any(old in xml for xml in parts.values())
        parts = {name: xml.replace(old, new) for name, xml in parts.items()}
    with zipfile.ZipFile(directory / "manifest.xlsx", "w") as destination:
        for name, xml in parts.items():
            destination.writestr(name, xml)
    return read_manifest(directory / "manifest.xlsx", directory)


@pytest.mark.parametrize(("column_index", "cell_name"), [(1, "B3 (patient)"), (3, "D3 (exclude)")])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("#N/A", "contains the error value #N/A"),
        ("#REF!", "contains the error value #REF!"),
        ("=Z1", "is a formula without a cached value"),
    ],
)
def test_cell_without_value_is_named(tmp_path, column_index, cell_name, value, cause):
    row = ["b.ply", "p2", 70, None]
    row[column_index] = value
    workbook = create_workbook([[*HEADER, "notes"], ["a.ply", "p1", 20, None, value], row])
    valid_entry, invalid_entry = read_workbook(workbook, tmp_path)
    assert valid_entry.rejection_reason is None
    assert invalid_entry.rejection_reason.startswith(f"cell {cell_name} {cause}")


def test_last_row_of_uncached_formulas_is_named(tmp_path):
    workbook = create_workbook([HEADER, ["a.ply", "p1", 20], ["=Z1", "=Z2", "=Z3"]])
    assert "cell A3 (file) is a formula" in read_workbook(workbook, tmp_path)[1].rejection_reason


@pytest.mark.parametrize(
    ("cell_xml", "is_recalculated", "expected_problem"),
    [
        (' t="str"><f>Z1</f><v></v>', True, None),
        (' t="str"><f>Z1</f><v>crown</v>', True, "excluded in the manifest: crown"),
        ("><f>Z1</f><v>0</v>", True, None),
        ("><f>Z1</f><v>0</v>", False, "cell D2 (exclude) is a formula without a cached value"),
    ],
)
def test_cached_formula_value_is_read(tmp_path, cell_xml, is_recalculated, expected_problem):
    workbook = create_workbook([HEADER, ["a.ply", "p1", 20, 999]])
    workbook.calculation.fullCalcOnLoad = not is_recalculated
    (entry,) = read_workbook(workbook, tmp_path, [(' t="n"><v>999</v>', cell_xml)])
    assert (entry.rejection_reason and entry.rejection_reason.partition(";")[0]) == expected_problem


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_ignored(tmp_path, state):
    workbook = create_workbook([HEADER, ["a.ply", "p1", 20]])
    hidden_sheet = workbook.copy_worksheet(workbook.active)
    hidden_sheet["C2"], hidden_sheet.sheet_state = 70, state
    assert [entry.age for entry in read_workbook(workbook, tmp_path)] == [20]
    workbook.active.delete_rows(1, 2)
    with pytest.raises(RaydentError, match="hidden sheets are ignored"):
        read_workbook(workbook, tmp_path)


def test_date_cells_give_age(tmp_path):
    rows = [["file", "birth_date", "scan_date"], ["a.ply", date(2000, 4, 3), date(2020, 4, 3)]]
    assert [entry.age for entry in read_workbook(create_workbook(rows), tmp_path)] == [20]

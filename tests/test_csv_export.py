import csv
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.csv_export import format_csv


def test_numbers_are_unescaped_and_missing_values_are_blank():
    rows = [{"a": -1.5, "b": np.float32(-2), "c": None}, {"a": "-3e-05", "b": np.nan, "d": "x,y"}]
    assert format_csv(rows).splitlines() == ["a,b,c,d", "-1.5,-2.0,,", '-3e-05,,,"x,y"']


def test_formulas_are_escaped_as_text():
    rows = [{"=key": text} for text in ["=1+1", "-1+1", "@a", " +a", "a;=1", "a-b.stl"]]
    expected = ["'=key", "'=1+1", "'-1+1", "'@a", "' +a", "a;'=1", "a-b.stl"]
    assert format_csv(rows).splitlines() == expected


@settings(derandomize=True)
@given(st.text('=+-@a ,;"\t\r\n'), st.sampled_from(",;\t"))
def test_no_cell_starts_a_formula_with_any_separator(text, separator):
    table = io.StringIO(format_csv([{"a": "x", "b": text}]), newline="")
    cells = [cell for row in csv.reader(table, delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)

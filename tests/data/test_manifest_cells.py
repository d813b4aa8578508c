"""Patient IDs, ages, dates, exclusions and encodings as clinics write them."""

import hashlib
import unicodedata
from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.data.ages import compute_age
from raydent.data.manifest import read_manifest
from raydent.data.split import assign_splits

FILES = ["a.ply", "b.ply", "c.ply"]
DATE_HEADER = "patient,Date of birth,Scan date"


@pytest.fixture(scope="module")
def read_entries(tmp_path_factory):
    """Read a manifest of `header` and `rows`, with a `file` column prepended."""
    scans_directory = tmp_path_factory.mktemp("scans")

    def read_rows(header, *rows, encoding="utf-8", files=FILES):
        lines = [f"file,{header}", *map(",".join, zip(files, rows, strict=False))]
        for file in files:
            (scans_directory / file).parent.mkdir(exist_ok=True)
            (scans_directory / file).touch()
        (scans_directory / "m.csv").write_bytes("\r\n".join(lines).encode(encoding))
        return assign_splits(read_manifest(scans_directory / "m.csv", scans_directory))

    return read_rows


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["Müller", "José", "Søren", "Zoë", "O\u2019Brien", "Šimon"])
def test_encodings_give_same_text(read_entries, encoding, name):
    (entry,) = read_entries("patient,age", f"{name},20", encoding=encoding, files=[f"{name}.ply"])
    assert (entry.file, entry.patient, entry.rejection_reason) == (f"{name}.ply", name, None)


@pytest.mark.parametrize(
    ("clean_id", "variant"),
    [
        ("van Dam", "van  Dam"),
        ("van Dam", "van\u00a0Dam"),
        ("Müller", unicodedata.normalize("NFD", "Müller")),
        ("12", "12.0"),
        ("12", '"12,0"'),
        ("12", "1.20E+01"),
        ("12", "\uff11\uff12"),
        ("p7", "\u200bp7\0"),
        ("p-7", "P\u20137"),
        ("o'brien", "o\u2019brien"),
    ],
)
def test_variant_of_patient_id_joins_clean_id(read_entries, clean_id, variant):
    (expected,) = read_entries("patient,age", f"{clean_id},20")
    entries = read_entries("patient,age", f"{variant},20", f"{clean_id},20")
    assert {(e.patient, e.split, e.rejection_reason) for e in entries} == {
        (clean_id, expected.split, None)
    }


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.from_regex(r"[0-9A-Zü№º田]{1,4}([ _/\u2013-][0-9a-zß]{1,4})?7", fullmatch=True))
def test_clean_patient_id_keeps_its_hashed_split(read_entries, patient):
    fraction = int.from_bytes(hashlib.sha256(patient.casefold().encode()).digest()[:8]) / 2**64
    expected_split = "train" if fraction < 0.70 else "val" if fraction < 0.85 else "test"
    (entry,) = read_entries("patient,age", f"{patient},20")
    assert (entry.patient, entry.split) == (patient, expected_split)


def test_similar_patient_ids_stay_distinct_and_are_reported(read_entries, capsys):
    entries = read_entries("patient,age,Sex", "007,20,F", "7,20,F", "70,20,M")
    assert [entry.patient for entry in entries] == ["007", "7", "70"]
    messages = capsys.readouterr().err
    assert "different patients: '007', '7'\n" in messages
    assert "ignoring the columns 'Sex'" in messages


@pytest.mark.parametrize(
    ("header", "valid_row", "invalid_row", "expected_problem"),
    [
        ("patient,age", "1,20", ",20", "row 3 has no patient"),
        ("patient,age", "1,20", "n/a,20", "row 3 has no patient"),
        ("patient,age", "1,20", "1.23457E+11,20", "'1.23457E+11' is a rounded number"),
        ("patient,age", "1,20", "#REF!,20", "cell B3 (patient) contains the error value #REF!"),
        ("age,exclude", "20,", "20,#N/A", "cell C3 (exclude) contains the error value #N/A"),
        ("patient,age,tooth", "1,20,16", "77,16", "row 3 has fewer cells (3) than the header (4)"),
        ("patient,age,tooth,exclude", "1,20,16", "77,16,", "fewer cells"),
        ("patient,age,grade", "1,20,2", "77,3", "fewer cells"),
        ("age,patient,split", "20,1,test", "20,test", "fewer cells"),
        ("age,group", "30,young", "23,Old.", "age 23 is in the band 'young', which contradicts"),
        ("age,group", "20,worn", "63+,worn", "age '63+' is not a number"),
        ("age,Exclusion", "20,FALSCH", "20,crown", "excluded in the manifest: crown"),
        ("age,Include (y/n)", "20,Y", "20,N", "excluded in the manifest: include is 'N'"),
        (DATE_HEADER, "1,2000-01-02,2020-01-02", "2,2020-01-02,2000-01-02", "do not give an age"),
        (DATE_HEADER, "1,2000-01-02,2020-01-02", "2,25/03/55,2020-01-02", "'25/03/55' is not a"),
        (DATE_HEADER, "1,2000-01-02,2020-01-02", "2,2000-02-30,2020-01-02", "'2000-02-30' is not"),
        (DATE_HEADER, "1,2000-01-02,2020-01-02", "2,1961,2020-01-02", "birth_date '1961' is not"),
        (DATE_HEADER, "1,2000-01-02,2020-01-02", "2,2000-01-02,", "has no age"),
        (
            DATE_HEADER,
            "1,05/05/2000,2020-01-02",
            "2,03/04/2000,2020-01-02",
            "birth_date '03/04/2000' is ambiguous: day first it is 2000-04-03, month first 2000-03",
        ),
        (
            f"{DATE_HEADER},age",
            "1,2000-01-02,2020-12-31,20",
            "2,1950-01-02,2020-01-02,23",
            "age '23' contradicts birth_date 1950-01-02 and scan_date 2020-01-02, which give 70.0",
        ),
    ],
)
def test_invalid_row_has_rejection_reason(
    read_entries, header, valid_row, invalid_row, expected_problem
):
    valid_entry, invalid_entry = read_entries(header, valid_row, invalid_row)
    assert valid_entry.rejection_reason is None
    assert expected_problem in invalid_entry.rejection_reason


def test_trailing_blank_text_cells_may_be_omitted(read_entries):
    entries = read_entries("patient,age,exclude,notes", "1,20", "2,70,no", "3,70,,check")
    assert [(entry.age, entry.rejection_reason) for entry in entries] == [
        (20, None),
        (70, None),
        (70, None),
    ]


@pytest.mark.parametrize(
    ("group", "expected_problem"), [("18-25", "age 70 contradicts group '18-25'"), ("1-2", None)]
)
def test_age_is_checked_against_group_that_is_an_age_range(read_entries, group, expected_problem):
    entries = read_entries("age,group", f"18,{group}", f"25.5,{group}", f"70,{group}")
    assert [entry.rejection_reason for entry in entries] == [None, None, expected_problem]


def test_fallback_group_header_is_used_only_without_ages(read_entries):
    assert read_entries("patient,Cohort", "1,site A")[0].domain == "site A"
    assert read_entries("patient,Cohort,age", "1,site A,20")[0].domain == "young"


@pytest.mark.parametrize("text", ["90+", "90 +", ">89", ">= 90", "\u226590", "90 or older"])
def test_top_coded_age_gives_its_lowest_value(read_entries, text):
    (entry,) = read_entries("age", text)
    assert (entry.age, entry.domain, entry.rejection_reason) == (90, "old", None)


@pytest.mark.parametrize(
    ("header", "dates"),
    [
        (DATE_HEADER, "2000-04-03,2026-04-03"),
        (DATE_HEADER, "20000403,2026-04-03T14:30:00+01:00"),
        (DATE_HEADER, '3-Apr-2000,"April 3rd, 2026"'),
        ("patient,DOB (dd/mm/yyyy),Date", "03/04/2000,2026/04/03"),
        ("patient,DOB (MM/DD/YYYY),Date", "04/03/2000,4/3/2026 2:30 PM"),
    ],
)
def test_dates_give_age(read_entries, header, dates):
    (entry,) = read_entries(header, f"1,{dates}")
    assert (entry.age, entry.domain, entry.rejection_reason) == (26, None, None)


@pytest.mark.parametrize(("other_date", "expected_age"), [("25.12.1950", 20), ("12.25.1950", 20.5)])
def test_other_rows_determine_date_order(read_entries, other_date, expected_age):
    entry, _ = read_entries(DATE_HEADER, "1,01.07.2000,2020-07-01", f"2,{other_date},2020-07-01")
    assert entry.age == pytest.approx(expected_age, abs=0.02)


def test_mixed_date_orders_leave_date_ambiguous(read_entries):
    rows = [f"{day},{day}/1950,2020-07-01" for day in ("01/07", "25/12", "12/25")]
    ambiguous_entry, *other_entries = read_entries(DATE_HEADER, *rows)
    assert "is ambiguous" in ambiguous_entry.rejection_reason
    assert [entry.rejection_reason for entry in other_entries] == [None, None]


def test_patient_with_two_birth_dates_is_rejected(read_entries):
    entries = read_entries(DATE_HEADER, "1,2000-01-02,2020-01-02", "1,1950-01-02,2020-01-02")
    expected_problem = "patient '1' has several birth dates: 1950-01-02, 2000-01-02"
    assert [entry.rejection_reason for entry in entries] == [expected_problem] * 2


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.dates(date(1900, 1, 1), date(2020, 1, 1)), st.integers(1, 40_000))
def test_computed_age_matches_elapsed_days(birth_date, day_count):
    age = compute_age(birth_date, birth_date + timedelta(day_count))
    assert age == pytest.approx(day_count / 365.2425, abs=0.01)


@pytest.mark.parametrize(
    "patterns",
    [
        ("{}_16.ply", "{}_26.ply"),
        ("{}_visit1.ply", "{}_visit2.stl"),
        ("{}_baseline.ply", "{}_follow-up.ply"),
        ("{}_16_2019.ply", "{}_16_2024-05-01.ply"),
        ("t0/{}.ply", "t1/{}.ply"),
    ],
)
def test_file_names_group_scans_without_patient_column(read_entries, patterns, capsys):
    files = [pattern.format(number) for number in range(10, 30) for pattern in patterns]
    entries = read_entries("age", *["20"] * len(files), files=files)
    assignments = [(entry.patient, entry.split) for entry in entries]
    assert assignments[::2] == assignments[1::2]
    assert len(set(assignments)) == 20
    assert "40 files that are grouped by name" in capsys.readouterr().err


@pytest.mark.parametrize(
    "pattern", ["scan_{}.ply", "site1/{}.ply", "site1_20{}.ply", "scan_2020-01-{}.ply"]
)
def test_serial_numbers_are_not_grouped(read_entries, pattern, capsys):
    files = [pattern.format(number) for number in range(10, 30)]
    entries = read_entries("age", *["20"] * len(files), files=files)
    assert [entry.patient for entry in entries] == files
    assert "each file is treated as one patient. Add the column" in capsys.readouterr().err

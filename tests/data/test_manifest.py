import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.data.age_bands import AgeBands
from raydent.data.manifest import ManifestEntry, read_manifest
from raydent.errors import RaydentError
from raydent.teeth.fdi import FdiNumber

CLEAN_MANIFEST = "file,patient,age,tooth\na.ply,007,23.5,16\nsub/b.ply,008,70,26\n"
EXPECTED_ENTRIES = [
    ManifestEntry("a.ply", "007", 23.5, "young", FdiNumber(16)),
    ManifestEntry("sub/b.ply", "008", 70, "old", FdiNumber(26)),
]


@pytest.fixture(scope="module")
def scans_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    (directory / "sub").mkdir()
    for name in ["a.ply", "sub/b.ply", "c.ply", "d.ply"]:
        (directory / name).touch()
    return directory


def write_and_read_manifest(scans_directory, content, name="ages.csv", **options):
    (scans_directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest(scans_directory / name, scans_directory, **options)


def write_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_MANIFEST,
        CLEAN_MANIFEST.replace(",", "\t"),
        CLEAN_MANIFEST.replace(",", ";").replace("23.5", "23,5"),
        CLEAN_MANIFEST.replace("23.5", '"23,5"'),
        CLEAN_MANIFEST.replace(",", " , ").replace("\n", ",,\r\n"),
        CLEAN_MANIFEST.replace("/", "\\").replace("a.ply", "./a.ply").replace("16", "16.0"),
        CLEAN_MANIFEST.replace("file,patient,age,tooth", "File name,Patient ID,Age (years),TOOTH"),
        "\ufeffMolars, by age\n\n" + CLEAN_MANIFEST.replace("\n", "\n,,,\n\n"),
        CLEAN_MANIFEST.replace("23.5", "2.35E+01").replace("70", "\uff17\uff10"),
        "sep=;\n" + CLEAN_MANIFEST.replace(",", ";"),
        CLEAN_MANIFEST.replace("\n", "\r"),
        CLEAN_MANIFEST.replace("007", '="007"'),
        CLEAN_MANIFEST.replace("23.5", "23y 6m").replace("70", "70 years old"),
        CLEAN_MANIFEST.replace("sub/", "File,Patient,Age,Tooth\nsub/"),
        CLEAN_MANIFEST.replace(
            "file,patient,age,tooth", "Scan file,Patient No.,Age at scan,Tooth number"
        ),
        CLEAN_MANIFEST.replace("file,patient,age,tooth", "Path,Subject ID,Age [yrs],FDI no."),
        CLEAN_MANIFEST.replace(
            "file,patient,age,tooth", "Dateiname,Patientennummer,Alter (Jahre),Zahn"
        ),
        CLEAN_MANIFEST.replace("file,patient,age,tooth", "Fichier,MRN,Âge,Dent"),
    ],
)
def test_manifest_format_variants_give_same_entries(scans_directory, text):
    assert write_and_read_manifest(scans_directory, text) == EXPECTED_ENTRIES


def test_workbook_requires_exactly_one_manifest_sheet(scans_directory, tmp_path):
    table = [["Study"], [], ["file", "patient", "age", "tooth", "exclude"]]
    table += [["a.ply", "007", 23.5, 16.0, False], ["sub/b.ply", "008", 70, 26]]
    assert (
        read_manifest(write_workbook(tmp_path / "a.XLSX", [["notes"]], table), scans_directory)
        == EXPECTED_ENTRIES
    )
    with pytest.raises(RaydentError, match="each of the sheets"):
        read_manifest(write_workbook(tmp_path / "b.xlsx", table, table), scans_directory)


def test_merged_cell_applies_to_each_row(scans_directory, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["file", "patient", "age"], ["a.ply", "007", 20], ["c.ply", None, 20]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "m.xlsx")
    assert [entry.patient for entry in read_manifest(tmp_path / "m.xlsx", scans_directory)] == [
        "007"
    ] * 2


def test_open_bands_exclude_bounds_and_patient_defaults_to_file(scans_directory):
    text = "file,age\na.ply,25.9\nsub/b.ply,26\nc.ply,62\nd.ply,62.1"
    entries = write_and_read_manifest(scans_directory, text)
    assert [entry.domain for entry in entries] == ["young", None, None, "old"]
    assert all(entry.patient == entry.file and entry.rejection_reason is None for entry in entries)
    rebanded_entries = write_and_read_manifest(
        scans_directory, text, bands=AgeBands.from_string("young:-30,old:60-")
    )
    assert [entry.domain for entry in rebanded_entries] == ["young", "young", "old", "old"]
    with pytest.raises(RaydentError, match="overlap"):
        AgeBands.from_string("young:-60,old:30-")


def test_group_overrides_age_and_identifiers_ignore_case(scans_directory):
    text = "file,age,group,patient\na.ply,20,Worn,p1\nc.ply,,WORN,P1\nd.ply,50,Old,p2"
    actual_values = [
        (entry.domain, entry.patient, entry.rejection_reason)
        for entry in write_and_read_manifest(scans_directory, text)
    ]
    assert actual_values == [("Worn", "p1", None), ("Worn", "p1", None), ("old", "p2", None)]


def test_absolute_path_inside_scan_directory_is_accepted(scans_directory):
    assert (
        write_and_read_manifest(
            scans_directory, CLEAN_MANIFEST.replace("a.ply", str(scans_directory / "a.ply"))
        )
        == EXPECTED_ENTRIES
    )


@pytest.mark.parametrize(
    ("row", "expected_reason"),
    [
        ("a.ply,20,,,Yes", "excluded in the manifest"),
        ("gone.ply,,,,crowned", "excluded in the manifest: crowned"),
        ("a.ply,NA", "has no age"),
        ("a.ply,1961", "age '1961'"),
        ("a.ply,20-30", "age '20-30'"),
        ("a.ply,-4,19", "up to 120; tooth '19'"),
        ("a.ply,20,16,later", "split 'later'"),
        ("a.ply,20,5,16,test,no", "more cells than the header"),
        ("gone.ply,20", "is missing"),
        ("n" * 300 + ",20", "is missing"),
        ("sub/../../a.ply,20", "outside"),
        ("C:\\scans\\a.ply,20", "outside"),
        (",20", "row 3 names no file"),
        ("./c.ply,70,,,no", "only its first row counts"),
    ],
)
def test_invalid_row_has_rejection_reason(scans_directory, row, expected_reason):
    valid_entry, invalid_entry = write_and_read_manifest(
        scans_directory, f"file,age,tooth,split,exclude\nc.ply,70,,,no\n{row}"
    )
    assert valid_entry.rejection_reason is None
    assert expected_reason in invalid_entry.rejection_reason


def test_conflicting_rows_for_one_file_are_all_rejected(scans_directory):
    entries = write_and_read_manifest(scans_directory, "file,age\na.ply,20\na.ply,70")
    assert ["different details" in entry.rejection_reason for entry in entries] == [True, True]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", "", "it is empty"),
        ("m.csv", "file,years\na.ply,20", "first row is 'file, years'"),
        ("m.csv", "file,age\n", "lists no scans"),
        ("m.csv", "file,age,Age\na.ply,20,30", "more than one 'age'"),
        ("m.csv", 'file,age\n"a.ply,20\nc.ply,30', "row 2 has a misplaced quote"),
        ("m.csv", b"\x81\x8d\x00\xff abc", "not UTF-8, UTF-16 or Windows-1252"),
        ("m.csv", "file,dob\na.ply,2000-01-01", "'dob' but no 'scan_date' column"),
        ("m.csv", "file,age (months)\na.ply,100", "needs a header row"),
        ("m.csv", "file,age,#REF!\na.ply,20,x", "header cell C1 contains the error value #REF!"),
        ("m.csv", "file,ID,age,Sex\na.ply,1,20,F", "no 'patient' values, .* 'ID', 'Sex'"),
        ("m.csv", "file,patient,ID,age\na.ply,,1,20", "no 'patient' values, .* 'ID'"),
        ("m.csv", "file,age,\na.ply,20,p1", "no 'patient' values, .* 'column C'"),
        ("m.csv", "file,patient,age,To exclude\na.ply,1,20,x", "'To exclude' is not recognized"),
        ("m.csv", CLEAN_MANIFEST + "file,age,patient\nc.ply,20,77", "row 4 is a second header"),
        ("m.xlsx", CLEAN_MANIFEST, "cannot be read as a .xlsx"),
    ],
)
def test_invalid_table_raises_error_with_file_name(scans_directory, name, content, cause):
    with pytest.raises(RaydentError, match=f"{name}: .*{cause}"):
        write_and_read_manifest(scans_directory, content, name)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.integers(0, len(CLEAN_MANIFEST)),
    st.text(',;"\n\r\0\\/. 1a', max_size=6) | st.text(max_size=4),
)
def test_damaged_manifest_never_accepts_missing_file(scans_directory, offset, noise):
    try:
        entries = write_and_read_manifest(
            scans_directory, CLEAN_MANIFEST[:offset] + noise + CLEAN_MANIFEST[offset:]
        )
    except RaydentError:
        return
    assert all(
        entry.rejection_reason or (scans_directory / entry.file).is_file() for entry in entries
    )


def test_file_name_resolves_despite_case_accents_or_missing_suffix(tmp_path):
    (tmp_path / "Clinic").mkdir()
    for name in ["Clinic/A.STL", "Mu\u0308ller.ply", "twice.ply", "twice.stl"]:
        (tmp_path / name).touch()
    rows = ["clinic\\a.stl", "M\u00fcller", "twice", "twice.stl", "Clinic/A.STL"]
    entries = write_and_read_manifest(
        tmp_path, "file,age\n" + "".join(f"{name},20\n" for name in rows)
    )
    assert [(entry.file, entry.rejection_reason) for entry in entries] == [
        ("Clinic/A.STL", None),
        ("Mu\u0308ller.ply", None),
        ("twice", "could be any of twice.ply, twice.stl; write one exactly"),
        ("twice.stl", None),
        ("Clinic/A.STL", "is listed more than once; only its first row counts"),
    ]


def test_sheet_size_limit_counts_values_but_not_formatting(scans_directory):
    sheet = (workbook := openpyxl.Workbook()).active
    sheet.append(["file", "age"])
    sheet.append(["a.ply", 20])
    sheet["XFD1048576"].number_format = "0.0"
    workbook.save(path := scans_directory / "far.xlsx")
    assert len(read_manifest(path, scans_directory)) == 1
    sheet["XFD1048576"] = "x"
    workbook.save(path)
    with pytest.raises(RaydentError, match="row 1,048,576 and column XFD"):
        read_manifest(path, scans_directory)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("long.csv", b"file,age\n" + b"\n" * 2_000_001, "too many lines"),
        ("cut.xlsx", b"PK\3\4" + bytes(99), "cannot be read"),
    ],
    ids=["long", "cut"],
)
def test_oversized_or_truncated_table_is_rejected(scans_directory, name, content, cause):
    with pytest.raises(RaydentError, match=cause):
        write_and_read_manifest(scans_directory, content, name)

"""Read the manifest, which lists each scan's file, patient and age or group."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from raydent.data.age_bands import DEFAULT_BANDS, AgeBands, parse_age_range
from raydent.data.ages import DateOrder
from raydent.data.ages import parse_age as parse_age
from raydent.data.identifiers import (
    find_similar_identifiers,
    is_rounded_number,
    map_to_canonical_spelling,
)
from raydent.data.input_files import InputDirectory, InputFile, can_be_jaw
from raydent.data.manifest_cells import RowParser, infer_column_date_orders, is_missing_value
from raydent.data.manifest_table import ManifestRow, ManifestTable, read_table
from raydent.data.path_resolver import ScanPathResolver
from raydent.data.patient_inference import infer_patients
from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.teeth.fdi import FdiNumber

# Maps a `file` cell to the entry's `file`, and a rejection reason or None.
type PathResolver = Callable[[str], tuple[str, str | None]]

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "holdout"], "test"),
}


@dataclass(frozen=True)
class ManifestEntry:
    """One row. `file` is relative to the scan directory. A `rejection_reason` excludes the row."""

    file: str
    patient: str
    age: float | None = None
    domain: str | None = None
    tooth: FdiNumber | None = None
    split: str | None = None
    rejection_reason: str | None = None
    is_in_jaw: bool = False

    @property
    def name(self) -> str:
        return f"{self.file} (tooth {self.tooth})" if self.is_in_jaw else self.file

    def add_rejection_reason(self, reason: str) -> Self:
        """Return a copy with `reason` appended to `rejection_reason`."""
        if self.rejection_reason:
            reason = f"{self.rejection_reason}; {reason}"
        return replace(self, rejection_reason=reason)


def read_manifest(
    path: InputFile, scans_dir: InputDirectory, bands: AgeBands = DEFAULT_BANDS
) -> list[ManifestEntry]:
    """Return one entry per row of `path`, in order. An invalid row gets a `rejection_reason`.

    Raises `RaydentError` if `scans_dir` is missing or the table as a whole is invalid.
    """
    if isinstance(scans_dir, Path) and not scans_dir.is_dir():
        raise RaydentError(f"{scans_dir}: no such directory")
    table, builder = _open_table(path, ScanPathResolver(scans_dir).resolve_path, bands, True)
    entries = [builder.build_entry(row) for row in table.rows]
    entries = _flag_conflicting_birth_dates(entries, table.rows, builder.date_orders)
    entries = _flag_repeated_files(_flag_ages_outside_group(entries), scans_dir)
    if not builder.has_patients:
        return _assign_inferred_patients(entries, path)
    if similar_ids := find_similar_identifiers(
        e.patient for e in entries if not e.rejection_reason
    ):
        print_message(
            f"Warning: {path}: similar patient IDs are treated as different patients: "
            + "; ".join(map(_format_names, similar_ids))
        )
    return entries


def read_scan_details(path: InputFile, resolve_path: PathResolver) -> list[ManifestEntry]:
    """Return each row's age, group and tooth, for a command that needs no patients or splits.

    `domain` is the row's group, never an age band. Raises `RaydentError` for an invalid table.
    """
    table, builder = _open_table(path, resolve_path, AgeBands(()), False)
    rows = [replace(row, cells=row.cells | {"patient": "", "split": ""}) for row in table.rows]
    return _flag_ages_outside_group([builder.build_entry(row) for row in rows])


def _open_table(
    path: InputFile, resolve_path: PathResolver, bands: AgeBands, needs_patients: bool
) -> tuple[ManifestTable, _EntryBuilder]:
    try:
        table = read_table(path)
        builder = _EntryBuilder(table, resolve_path, bands)
        _check_unread_columns(table, builder.has_patients or not needs_patients)
    except RaydentError as error:
        raise RaydentError(f"{path}: {error}") from None
    builder.has_patients &= needs_patients
    if table.unread_headers:
        print_message(f"{path}: ignoring the columns {_format_names(table.unread_headers)}")
    return table, builder


def parse_split(text: str) -> str:
    """Return "train", "val" or "test" for a common spelling `text`, or raise `RaydentError`."""
    try:
        return _SPLITS[text.strip().lower().rstrip(".")]
    except KeyError:
        raise RaydentError(f"split {text!r} is not train, val or test") from None


class _EntryBuilder:
    """Converts rows to entries, using the properties of the whole table."""

    def __init__(self, table: ManifestTable, resolve_path: PathResolver, bands: AgeBands) -> None:
        self._resolve_path, self._bands = resolve_path, bands
        self._patients = map_to_canonical_spelling(row.cells["patient"] for row in table.rows)
        groups = map_to_canonical_spelling(row.cells["group"] for row in table.rows)
        band_names = {name.casefold(): name for name in bands.names}
        self._groups = {
            text: band_names.get(name.casefold().rstrip("."), name)
            for text, name in groups.items()
            # "None" is a likely name for a group, as in grades of wear.
            if not is_missing_value(name) or name.lower() == "none"
        }
        self._has_include_column = any(row.cells["include"] for row in table.rows)
        self.has_patients = not all(map(is_missing_value, self._patients))
        self.date_orders = infer_column_date_orders(table)

    def build_entry(self, row: ManifestRow) -> ManifestEntry:
        """Return the entry for `row`, with its problems joined in `rejection_reason`."""
        file, file_problem = self._resolve_path(row.cells["file"])
        parser = RowParser(row, self.date_orders)
        age, group = parser.resolve_age(), self._groups.get(row.cells["group"])
        if age is None and group is None and not parser.problems:
            parser.problems.append("has no age or group")
        tooth = parser.parse_cell("tooth", FdiNumber.from_text)
        split = parser.parse_cell("split", parse_split)
        patient = self._patients.get(row.cells["patient"], "")
        band = None if age is None else self._bands.find_domain(age)
        problems = [file_problem if file else f"row {row.number} names no file", *parser.problems]
        if band and group in self._bands.names and group != band:
            problems.append(
                f"age {age:g} is in the band {band!r}, which contradicts group {group!r}"
            )
        if self.has_patients and is_missing_value(patient):
            problems.append(
                f"row {row.number} has no patient ({patient!r}), so its split cannot be determined"
            )
        elif is_rounded_number(patient):
            problems.append(f"patient {patient!r} is a rounded number; export the column as text")
        exclusion = None if row.errors else parser.find_exclusion(self._has_include_column)
        problem = exclusion or "; ".join(filter(None, [*row.errors, *problems]))
        patient = file if is_missing_value(patient) else patient
        return ManifestEntry(file, patient, age, group or band, tooth, split, problem or None)


def _check_unread_columns(table: ManifestTable, has_patients: bool) -> None:
    """Raise if an unread column may hold the patient IDs or the exclusions."""
    if table.unread_headers and not has_patients:
        raise RaydentError(
            f"has no 'patient' values, and does not use the columns "
            f"{_format_names(table.unread_headers)}; rename the one that identifies the patient "
            "to 'patient', or remove them if each file is from a different patient"
        )
    for header in table.unread_headers:
        if re.search(r"(?<![a-z])exclu[ds]", header.lower()) and not table.get_header("exclude"):
            raise RaydentError(
                f"the column {header!r} is not recognized; rename it to 'exclude' to apply it, "
                "or remove it"
            )


def _assign_inferred_patients(entries: list[ManifestEntry], path: InputFile) -> list[ManifestEntry]:
    patients = infer_patients(entry.file for entry in entries)
    exception = ""
    if patients:
        example_files = sorted(
            file for file in patients if patients[file] == patients[min(patients)]
        )
        exception = (
            f", except {len(patients)} files that are grouped by name, such as "
            + _format_names(example_files[:2])
        )
    print_message(
        f"Warning: {path} has no 'patient' values, so each file is treated as one patient"
        f"{exception}. Add the column if any patient has several scans: they can otherwise "
        "be assigned to different splits"
    )
    return [replace(entry, patient=patients.get(entry.file, entry.patient)) for entry in entries]


def _flag_conflicting_birth_dates(
    entries: list[ManifestEntry], rows: list[ManifestRow], date_orders: dict[str, set[DateOrder]]
) -> list[ManifestEntry]:
    birth_dates = defaultdict(set)
    for entry, row in zip(entries, rows, strict=True):
        birth_date = RowParser(row, date_orders).parse_date_cell("birth_date")
        if birth_date and not entry.rejection_reason:
            birth_dates[entry.patient].add(str(birth_date))
    problems = {
        patient: f"patient {patient!r} has several birth dates: {', '.join(sorted(dates)[:3])}"
        for patient, dates in birth_dates.items()
        if len(dates) > 1
    }
    return [
        e.add_rejection_reason(problems[e.patient]) if e.patient in problems else e for e in entries
    ]


def _flag_ages_outside_group(entries: list[ManifestEntry]) -> list[ManifestEntry]:
    """A group such as "18-25" is an age range, not a grade, if it contains most of its ages."""
    is_in_range: defaultdict[str, dict[int, bool]] = defaultdict(dict)
    for index, entry in enumerate(entries):
        if entry.age and entry.domain and (age_range := parse_age_range(entry.domain)):
            is_in_range[entry.domain][index] = age_range.contains_age(entry.age)
    entries = list(entries)
    for group, matches in is_in_range.items():
        outliers = [index for index, is_match in matches.items() if not is_match]
        for index in outliers if 2 * len(outliers) < len(matches) else []:
            problem = f"age {entries[index].age:g} contradicts group {group!r}"
            entries[index] = entries[index].add_rejection_reason(problem)
    return entries


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _flag_repeated_files(
    entries: list[ManifestEntry], scans_dir: InputDirectory
) -> list[ManifestEntry]:
    """Keep the first of equal rows, and reject all rows of a file if they differ.

    A jaw may have one row per tooth.
    """
    files_without_tooth = {entry.file for entry in entries if entry.tooth is None}
    keys = [
        (
            e.file,
            e.tooth
            if e.file not in files_without_tooth and can_be_jaw(scans_dir / e.file)
            else None,
        )
        for e in entries
    ]
    entries_by_key = defaultdict(set)
    for key, entry in zip(keys, entries, strict=True):
        entries_by_key[key].add(entry)
    seen_keys = set()
    checked_entries = []
    for key, entry in zip(keys, entries, strict=True):
        if entry.file and len(entries_by_key[key]) > 1:
            entry = entry.add_rejection_reason("is listed more than once, with different details")
        elif entry.file and key in seen_keys:
            entry = entry.add_rejection_reason(
                "is listed more than once; only its first row counts"
            )
        seen_keys.add(key)
        checked_entries.append(entry)
    return checked_entries

"""Read every file before template fitting, to expand jaws and detect duplicate scans."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from raydent.data.cohort_scans import CohortScans
from raydent.data.duplicates import compute_scan_fingerprint, find_duplicate_scans
from raydent.data.input_files import InputFile, read_input_scan
from raydent.data.manifest import ManifestEntry
from raydent.data.split import SPLITS, merge_duplicate_patient_splits
from raydent.errors import ScanError, convert_to_scan_error
from raydent.geometry.surface import FloatArray
from raydent.progress import track_progress
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.jaw import extract_tooth_surface, is_jaw


def inspect_scans(
    scans: CohortScans, entries: Sequence[ManifestEntry], tooth_type: FdiNumber
) -> list[ManifestEntry]:
    """Return one entry per tooth, with duplicate scans rejected.

    A jaw's row expands to `tooth_type` on both sides, unless it has a tooth number.
    """
    file_results = scans.map_entries(partial(_inspect_file, tooth_type), entries)
    tooth_results = [
        pair for pairs in track_progress(file_results, "Reading", len(entries)) for pair in pairs
    ]
    teeth = [entry for entry, _ in tooth_results]
    fingerprints = {
        row: fingerprint
        for row, (_, fingerprint) in enumerate(tooth_results)
        if fingerprint is not None
    }
    rows = list(fingerprints)
    pairs = [
        (rows[first], rows[second])
        for first, second in find_duplicate_scans(list(fingerprints.values()))
    ]
    return _flag_duplicate_scans(teeth, pairs)


def _inspect_file(
    tooth_type: FdiNumber, file: InputFile, entry: ManifestEntry
) -> list[tuple[ManifestEntry, FloatArray | None]]:
    """Return each tooth's entry and fingerprint. Errors are reported later, by preprocessing."""
    try:
        with convert_to_scan_error():
            scan_file = None if entry.rejection_reason else read_input_scan(file)
    except ScanError:
        scan_file = None
    if scan_file is None:
        return [(entry, None)]

    def attach_fingerprint(entry: ManifestEntry) -> tuple[ManifestEntry, FloatArray | None]:
        try:
            return entry, compute_scan_fingerprint(extract_tooth_surface(scan_file, entry.tooth))
        except Exception:
            return entry, None

    if not is_jaw(scan_file):
        return [attach_fingerprint(entry)]
    teeth = (
        [entry.tooth] if entry.tooth else [tooth_type.to_side("right"), tooth_type.to_side("left")]
    )
    return [attach_fingerprint(replace(entry, tooth=tooth, is_in_jaw=True)) for tooth in teeth]


def _flag_duplicate_scans(
    entries: list[ManifestEntry], pairs: Sequence[tuple[int, int]]
) -> list[ManifestEntry]:
    """Keep the duplicate in the earliest split, or reject both if their domains differ."""
    rejection_reasons = {}
    for pair in pairs:
        kept_row, duplicate_row = sorted(
            pair, key=lambda row: SPLITS.index(str(entries[row].split))
        )
        if entries[kept_row].domain != entries[duplicate_row].domain:
            for row, other_row in (pair, pair[::-1]):
                rejection_reasons[row] = (
                    f"is the same scan as {entries[other_row].name}, in another domain"
                )
        rejection_reasons.setdefault(duplicate_row, f"is the same scan as {entries[kept_row].name}")
    return [
        entry.add_rejection_reason(rejection_reasons[row]) if row in rejection_reasons else entry
        for row, entry in enumerate(merge_duplicate_patient_splits(entries, pairs))
    ]

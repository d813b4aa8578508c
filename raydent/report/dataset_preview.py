"""The contact sheet of a prepared dataset: rejected scans, then the worst registrations."""

from collections.abc import Sequence

from raydent.data.dataset_writer import PreprocessingResult
from raydent.data.input_files import InputDirectory
from raydent.data.preprocessing import read_tooth
from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.report.contact_sheet import ContactSheetTile, render_contact_sheet

_MAX_REJECTED_TILES = 10
_MAX_ALIGNED_TILES = 40


def render_dataset_preview(
    scans_directory: InputDirectory, results: Sequence[PreprocessingResult]
) -> bytes:
    """Return a PNG contact sheet of `results`, whose scans are read from `scans_directory`."""
    worst_first = sorted(
        results, key=lambda result: -result.pose.fit.misfit_mm if result.pose else 0
    )
    rejected = [result for result in results if result.is_scan_rejected]
    selected = [
        *rejected[:_MAX_REJECTED_TILES],
        *[result for result in worst_first if result.pose][:_MAX_ALIGNED_TILES],
    ]
    return render_contact_sheet([_create_tile(scans_directory, result) for result in selected])


def _create_tile(scans_directory: InputDirectory, result: PreprocessingResult) -> ContactSheetTile:
    entry, pose = result.entry, result.pose
    try:
        scan = read_tooth(scans_directory / entry.file, entry)
    except ScanError:
        scan = None
    if pose is None or scan is None:
        return ContactSheetTile(entry.name, str(entry.rejection_reason), scan, is_rejected=True)
    note = (
        f"{pose.fit.misfit_mm:.2f} mm from the average crown; covers {pose.fit.coverage:.0%}; "
        f"{pose.side}; {entry.domain or 'no domain'}; {entry.split}"
    )
    return ContactSheetTile(
        entry.name, note, rigid_transform.transform_surface(pose.transform, scan)
    )

"""Convert a directory of scans and a manifest to a dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from raydent.data import dataset
from raydent.data.age_bands import DEFAULT_BANDS, AgeBands
from raydent.data.cohort_scans import CohortScans
from raydent.data.dataset_writer import (
    CohortOptions,
    PreprocessingResult,
    print_rejections,
    write_dataset,
)
from raydent.data.domains import apply_default_bands
from raydent.data.fdi16_layout import apply_fdi16_layout
from raydent.data.finished_dataset import (
    compute_input_digest,
    describe_dataset,
    find_finished_entries,
)
from raydent.data.input_files import (
    InputDirectory,
    find_labels,
    open_input_directory,
    open_input_file,
)
from raydent.data.manifest import ManifestEntry, read_manifest
from raydent.data.path_resolver import ScanPathResolver
from raydent.data.simulate import SIMULATION_MARKER_FILE
from raydent.data.split import assign_splits
from raydent.parallel import WorkerPoolFactory, open_process_pool
from raydent.progress import print_message
from raydent.storage import Location, open_output
from raydent.teeth.fdi import FdiNumber

type PreviewRenderer = Callable[[InputDirectory, Sequence[PreprocessingResult]], bytes]


def prepare_dataset(
    scans_location: Location,
    manifest_location: Location,
    output_location: Location,
    *,
    tooth: FdiNumber | None = None,
    aligned: bool = False,
    bands: AgeBands | None = None,
    render_preview: PreviewRenderer | None = None,
    open_workers: WorkerPoolFactory = open_process_pool,
) -> list[PreprocessingResult]:
    """Write the dataset to `output_location`, replacing an earlier one, and print rejected rows.

    `tooth` selects that tooth on both sides. `aligned` asserts that the scans share one frame.
    `render_preview` returns the content of contact_sheet.png. A dataset of the same inputs and
    options is kept, and its results have no poses. Raises `RaydentError` if the manifest is
    invalid, a domain is too small, or an existing file must not be replaced.
    """
    directory, manifest = open_input_directory(scans_location), open_input_file(manifest_location)
    entries = read_manifest(manifest, directory, bands or DEFAULT_BANDS)
    entries = assign_splits(apply_fdi16_layout(entries))
    if bands is None:
        entries, bands = apply_default_bands(entries)
    ScanPathResolver(directory).require_any_file([entry.file for entry in entries], manifest)
    entries, tooth_type = _select_tooth_type(entries, tooth)
    scan_files = [directory / entry.file for entry in entries if not entry.rejection_reason]
    files = [*scan_files, *filter(None, map(find_labels, scan_files))]
    is_simulated = (directory / SIMULATION_MARKER_FILE).is_file()
    cohort = CohortOptions(manifest, tooth_type, aligned, bands, is_simulated)
    with open_output(
        output_location,
        "prepare",
        sources=[manifest, *files],
        recognize_outputs=partial(dataset.recognize_dataset_files, output_location),
    ) as output:
        options = (tooth_type, aligned, bands, is_simulated, bool(render_preview))
        digest = compute_input_digest(entries, files, options)
        if finished_entries := find_finished_entries(output, digest):
            print_rejections(finished_entries)
            print_message(f"{output_location} is already prepared from these scans and options")
            return list(map(PreprocessingResult, finished_entries))
        output.require_replaceable(dataset.FILE_PATTERNS)
        record_results: dict[str, object] = {}
        with output.stage_files(results=record_results) as staging_directory:
            with open_workers(scan_files) as map_items:
                scans = CohortScans(directory, map_items)
                results = write_dataset(staging_directory, scans, entries, cohort)
            if render_preview:
                preview = render_preview(directory, results)
                (staging_directory / "contact_sheet.png").write_bytes(preview)
            record_results |= describe_dataset(
                staging_directory, digest, [r.entry for r in results]
            )
    return results


def _select_tooth_type(
    entries: list[ManifestEntry], tooth: FdiNumber | None
) -> tuple[list[ManifestEntry], FdiNumber]:
    """Reject all but `tooth` and its contralateral, or by default the most frequent tooth type."""
    tooth_counts = Counter(e.tooth for e in entries if e.tooth and not e.rejection_reason)
    type_counts = Counter(t.kind_name for t in tooth_counts.elements())
    most_frequent = max(
        tooth_counts,
        key=lambda t: (type_counts[t.kind_name], not t.is_anterior, tooth_counts[t]),
        default=None,
    )
    tooth_type = tooth or most_frequent or FdiNumber(16)

    def check_entry(entry: ManifestEntry) -> ManifestEntry:
        entry_tooth = entry.tooth
        if entry_tooth is None:
            return entry
        if tooth and entry_tooth.to_side(tooth.side) != tooth:
            return entry.add_rejection_reason(f"is tooth {entry_tooth}, but --tooth is {tooth}")
        if entry_tooth.kind_name != tooth_type.kind_name:
            return entry.add_rejection_reason(
                f"is tooth {entry_tooth}, a different type than the majority ({tooth_type})"
            )
        return entry

    return [check_entry(entry) for entry in entries], tooth_type

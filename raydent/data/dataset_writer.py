"""Fit the template, preprocess every scan, and write the files of a dataset."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from raydent.csv_export import format_csv
from raydent.data import dataset, template_fitting
from raydent.data.age_bands import AgeBands
from raydent.data.cohort_scans import CohortScans
from raydent.data.domains import generate_domain_warnings, resolve_domains
from raydent.data.duplicates import find_duplicate_teeth
from raydent.data.input_files import InputFile
from raydent.data.manifest import ManifestEntry
from raydent.data.preprocessing import PreprocessedScan, preprocess_scan
from raydent.data.scan_inspection import inspect_scans
from raydent.data.split import merge_duplicate_patient_splits
from raydent.errors import RaydentError, StorageError
from raydent.geometry.surface import FloatArray
from raydent.progress import print_message, track_progress
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.pose import Pose
from raydent.teeth.template import Template


@dataclass(frozen=True)
class PreprocessingResult:
    """The result for one tooth. `pose` is None if it was rejected, or not processed again."""

    entry: ManifestEntry
    pose: Pose | None = None
    is_scan_rejected: bool = False  # Rejected for its geometry, not for its manifest row.


@dataclass(frozen=True)
class CohortOptions:
    """The resolved options of `prepare_dataset`."""

    manifest: InputFile
    tooth_type: FdiNumber
    aligned: bool
    bands: AgeBands
    is_simulated: bool


def write_dataset(
    staging_directory: Path,
    scans: CohortScans,
    entries: list[ManifestEntry],
    options: CohortOptions,
) -> list[PreprocessingResult]:
    """Write the dataset of `entries` to `staging_directory`, and return each tooth's result."""
    manifest, tooth_type, bands = options.manifest, options.tooth_type, options.bands
    entries = inspect_scans(scans, entries, tooth_type)
    try:
        resolve_domains(entries, bands, manifest)
        template = template_fitting.fit_cohort_template(scans, entries, tooth_type, options.aligned)
    except StorageError:
        raise
    except RaydentError:
        print_rejections(template_fitting.diagnose_entries(scans, entries, tooth_type))
        raise
    results = list(_write_teeth(staging_directory, scans, entries, template))
    results = _merge_duplicate_splits(staging_directory, results, template)
    entries = [result.entry for result in results]
    print_rejections(entries)
    domains = resolve_domains(entries, bands, manifest)
    for warning in generate_domain_warnings(entries, domains.names):
        print_message(f"Warning: {warning}")
    teeth = [_build_tooth_record(result) for result in results if result.pose]
    arrays = [
        _map_rows(staging_directory / name, len(teeth)) for name in dataset.CROWN_FILES.values()
    ]
    fingerprint = dataset.compute_fingerprint(arrays, teeth)
    del arrays  # Windows cannot rename a file that is mapped.
    cohort = dataset.CohortMetadata(
        domains=domains.names,
        by_age=domains.by_age,
        age_limits=domains.age_limits,
        tooth=tooth_type.to_side("right").number,
        molar=tooth_type.is_molar,
        upper=tooth_type.is_upper,
        simulated=options.is_simulated,
        fingerprint=fingerprint,
    )
    (staging_directory / "template.safetensors").write_bytes(save(template.to_arrays()))
    (staging_directory / "teeth.csv").write_bytes(
        format_csv([_build_csv_row(result) for result in results]).encode()
    )
    dataset.write_dataset_metadata(
        staging_directory, dataset.DatasetMetadata(cohort=cohort, teeth=teeth)
    )
    if rejections := [_build_rejection_row(e) for e in entries if e.rejection_reason]:
        (staging_directory / "rejected.csv").write_bytes(format_csv(rejections).encode())
    return results


def _map_rows(path: Path, row_count: int) -> FloatArray:
    return np.memmap(path, "<f4", "r").reshape(row_count, -1)


def print_rejections(entries: Sequence[ManifestEntry]) -> None:
    """Print one line for each rejected entry."""
    for entry in entries:
        if entry.rejection_reason:
            print_message(f"Rejected {entry.name}: {entry.rejection_reason}")


def _write_teeth(
    staging_directory: Path,
    scans: CohortScans,
    entries: Sequence[ManifestEntry],
    template: Template,
) -> Iterator[PreprocessingResult]:
    usable_entries = [entry for entry in entries if not entry.rejection_reason]
    preprocessed_scans = scans.map_entries(partial(preprocess_scan, template), usable_entries)
    (staging_directory / "test_scans").mkdir()
    row = 0
    with ExitStack() as stack:
        files = {
            field: stack.enter_context((staging_directory / name).open("wb"))
            for field, name in dataset.CROWN_FILES.items()
        }
        for entry in track_progress(entries, "Aligning and cropping", len(entries)):
            preprocessed = None if entry.rejection_reason else next(preprocessed_scans)
            if not isinstance(preprocessed, PreprocessedScan):
                yield (
                    PreprocessingResult(
                        entry.add_rejection_reason(preprocessed), is_scan_rejected=True
                    )
                    if preprocessed
                    else PreprocessingResult(entry)
                )
                continue
            for field, file in files.items():
                file.write(getattr(preprocessed.crown, field).astype("<f4").tobytes())
            if preprocessed.scan:
                arrays = {
                    "vertices": preprocessed.scan.vertices,
                    "faces": preprocessed.scan.faces.astype("<i4"),
                }
                (staging_directory / dataset.get_test_scan_name(row)).write_bytes(save(arrays))
            row += 1
            yield PreprocessingResult(entry, preprocessed.pose)


def _merge_duplicate_splits(
    staging_directory: Path, results: list[PreprocessingResult], template: Template
) -> list[PreprocessingResult]:
    """Merge the splits of duplicate teeth. A remeshed tooth is detectable only after alignment."""
    accepted_indices = [index for index, result in enumerate(results) if result.pose]
    if not accepted_indices:
        return results
    maps = np.memmap(
        staging_directory / "radii.f32",
        "<f4",
        "r",
        shape=(len(accepted_indices), *template.radii.shape),
    )
    pairs = [
        (accepted_indices[first], accepted_indices[second])
        for first, second in find_duplicate_teeth(maps, template)
    ]
    entries = merge_duplicate_patient_splits([result.entry for result in results], pairs)
    for row, index in enumerate(accepted_indices):
        if entries[index].split != results[index].entry.split:
            (staging_directory / dataset.get_test_scan_name(row)).unlink(missing_ok=True)
    return [replace(result, entry=entry) for result, entry in zip(results, entries, strict=True)]


def _build_csv_row(result: PreprocessingResult) -> dict[str, object]:
    entry, pose = result.entry, result.pose
    return {
        "file": entry.file,
        "patient": entry.patient,
        "age": None if entry.age is None else f"{entry.age:g}",
        "domain": entry.domain,
        "split": entry.split if pose else None,
        "tooth": entry.tooth and entry.tooth.number,
        "side": pose and pose.side,
        "misfit_mm": pose and round(pose.fit.misfit_mm, 3),
        "coverage": pose and round(pose.fit.coverage, 3),
        "left_out": entry.rejection_reason,
    }


def _build_rejection_row(entry: ManifestEntry) -> dict[str, object]:
    return {"file": entry.file, "tooth": entry.tooth, "rejection_reason": entry.rejection_reason}


def _build_tooth_record(result: PreprocessingResult) -> dataset.ToothRecord:
    row = _build_csv_row(result) | {"age": result.entry.age}
    return dataset.ToothRecord.model_validate(
        {name: row[name] for name in dataset.ToothRecord.model_fields}
    )

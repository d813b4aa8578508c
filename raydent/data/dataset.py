"""A prepared dataset on disk. docs/formats.md describes the files."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from raydent.data.age_bands import AgeLimits
from raydent.errors import RaydentError, format_error_cause
from raydent.geometry.radial_map import upsample_images
from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.metadata import (
    FORMAT_VERSION,
    read_metadata,
    read_verified_file,
    verify_checksum,
    write_metadata,
)
from raydent.records import StrictModel, compute_file_checksum
from raydent.storage import Location, ensure_local_copy
from raydent.teeth.fdi import FdiNumber, Side
from raydent.teeth.template import Template

STORED_POINT_COUNT = 4096
# The file of each field of a `Crown`, with one row per tooth.
CROWN_FILES = {name: f"{name}.f32" for name in ("radii", "points", "fine_radii")}
_ARRAY_FILES = ("template.safetensors", *CROWN_FILES.values())
_PREVIEW_FILES = (
    "teeth.csv",
    "rejected.csv",
    "contact_sheet.png",
)  # Never read by raydent.
TRAINING_FILES = ("dataset.json", *_ARRAY_FILES)
FILE_PATTERNS = (*TRAINING_FILES, *_PREVIEW_FILES, "test_scans/[0-9]*.safetensors")
_MIN_REPRODUCED_FRACTION = 0.15
_READ_ERRORS = (OSError, ValueError, KeyError, SafetensorError)
_REPAIR_HINT = (
    "Delete the dataset and run `prepare` again; to withdraw a patient, remove their rows from "
    "the manifest first"
)


class CohortMetadata(StrictModel):
    """Cohort properties, stored in a dataset and its models. They identify no patient."""

    domains: list[str]
    by_age: bool  # The domains are age bands, youngest first, so they differ mostly by wear.
    molar: bool  # False for a premolar, a canine or an incisor: `tooth` tells them apart.
    upper: bool
    simulated: bool
    fingerprint: str  # A hash of every training input.
    tooth: int | None = None  # The FDI number of the most frequent tooth, on the right side.
    age_limits: list[AgeLimits] | None = None  # One per domain, if `by_age` and they are known.

    @property
    def default_tooth(self) -> FdiNumber:
        """`tooth`, or if it was not recorded, the first molar or premolar of the cohort's jaw."""
        return FdiNumber(self.tooth or (10 if self.upper else 40) + (6 if self.molar else 4))


class ToothRecord(StrictModel):
    """The manifest values, split and side of one dataset row. `age` is in years."""

    file: str
    patient: str
    age: float | None
    domain: str | None
    split: str
    side: Side
    tooth: int | None = None  # Its FDI number, from the manifest or a jaw's labels.


class DatasetMetadata(StrictModel):
    """The content of dataset.json."""

    format: int = FORMAT_VERSION
    cohort: CohortMetadata
    teeth: list[ToothRecord]  # In the order of the arrays' rows.


class Dataset:
    """A dataset at `path`. The constructor raises `RaydentError` if a file is damaged or edited."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        try:
            metadata, self._checksums = read_metadata(path, "dataset", DatasetMetadata)
        except RaydentError as error:
            hint = f". {_REPAIR_HINT}" if "is damaged" in str(error) else ""
            raise RaydentError(f"{error}{hint}") from None
        self.cohort, self.teeth = metadata.cohort, metadata.teeth
        self.training_files = tuple(
            name for name in TRAINING_FILES if metadata.format >= 3 or name != "fine_radii.f32"
        )
        try:
            self.template = Template.from_arrays(self._load_arrays("template.safetensors"))
            self.radii = self._map_array("radii.f32", self.template.radii.shape)
            self.points = self._map_array("points.f32", (STORED_POINT_COUNT, 3))
            if metadata.format >= 3:
                self.fine_radii = self._map_array("fine_radii.f32", self.template.fine_radii.shape)
            if metadata.format == 1:
                self._verify_format_1()
        except _READ_ERRORS as error:
            raise self._create_damage_error(error) from None

    def _load_arrays(self, name: str) -> dict[str, np.ndarray]:
        return load(read_verified_file(self.path, name, self._checksums))

    def _map_array(self, name: str, row_shape: tuple[int, ...]) -> FloatArray:
        if self._checksums:
            verify_checksum(name, compute_file_checksum(self.path / name), self._checksums)
        return np.memmap(self.path / name, "<f4", "r", shape=(len(self.teeth), *row_shape))

    def _verify_format_1(self) -> None:
        """Format 1 has no checksums, but its fingerprint covers the arrays and the records."""
        if compute_fingerprint([self.radii, self.points], self.teeth) != self.cohort.fingerprint:
            raise ValueError("dataset.json, radii.f32 and points.f32 do not match its fingerprint")
        # Outside `support_mask`, a radial map extrapolates its offset from the template. Only that
        # template reproduces the values, and does so exactly where the scan covers the support.
        sample, is_extrapolated = (
            self.radii[:: len(self.radii) // 100 + 1],
            ~self.template.support_mask,
        )
        errors_mm = np.abs(
            [
                (self.template.complete_radial_map(radii) - radii)[is_extrapolated]
                for radii in sample
            ]
        )
        if (errors_mm < 1e-5).sum(axis=1).max() < _MIN_REPRODUCED_FRACTION * is_extrapolated.sum():
            raise ValueError("template.safetensors does not match radii.f32")

    def _create_damage_error(self, error: Exception) -> RaydentError:
        if isinstance(error, PermissionError):
            return RaydentError(f"{error.filename}: {error.strerror}")
        return RaydentError(f"{self.path}: is damaged: {format_error_cause(error)}. {_REPAIR_HINT}")

    @cached_property
    def fine_radii(self) -> FloatArray:
        """The fine radial maps. Formats 1 and 2 do not store them, so they interpolate `radii`."""
        return upsample_images(np.asarray(self.radii))

    @cached_property
    def positions(self) -> IndexArray:
        """Each tooth's position index. It is the cohort's, because positions may be the domains."""
        return np.full(len(self.teeth), self.cohort.default_tooth.position_index, np.int64)

    @cached_property
    def patient_indices(self) -> IndexArray:
        """The zero-based patient index of each tooth."""
        return np.unique([tooth.patient for tooth in self.teeth], return_inverse=True)[1]

    def get_rows(self, split: str, domain: str | None = None) -> IndexArray:
        """Return the row indices in `split` and `domain`. None selects any domain, or none."""
        return np.flatnonzero(
            [tooth.split == split and domain in (None, tooth.domain) for tooth in self.teeth]
        )

    def build_crown_mesh(self, row: int) -> Surface:
        """Triangulate the fine radial map at `row`: a right tooth, in the template's frame."""
        mask = self.template.support_mask.repeat(2, axis=0).repeat(2, axis=1)
        return self.template.chart.fine.convert_to_mesh(self.fine_radii[row].astype(float), mask)

    def load_test_scan(self, row: int) -> Surface:
        """Return the test tooth at `row` in the scanner's frame, without the surrounding jaw.

        Raises `RaydentError` if its file is missing or damaged.
        """
        try:
            arrays = self._load_arrays(get_test_scan_name(row))
            return Surface.from_arrays(arrays["vertices"], arrays["faces"])
        except _READ_ERRORS as error:
            raise self._create_damage_error(error) from None


def open_dataset(location: Location) -> Dataset:
    """Open the dataset in a local directory or under an S3 prefix."""
    return Dataset(ensure_local_copy(location, FILE_PATTERNS))


def get_test_scan_name(row: int) -> str:
    """Return the path of the test scan at `row`, relative to the dataset."""
    return f"test_scans/{row}.safetensors"


def compute_fingerprint(arrays: Sequence[FloatArray], teeth: Sequence[ToothRecord]) -> str:
    """Return the SHA-256 of `arrays` and of each tooth's patient, age, domain and split."""
    fingerprint = hashlib.sha256()
    for rows in zip(*arrays, strict=True):
        fingerprint.update(b"".join(row.tobytes() for row in rows))
    patient_indices: dict[str, int] = {}
    assignments = [
        (patient_indices.setdefault(t.patient, len(patient_indices)), t.age, t.domain, t.split)
        for t in teeth
    ]
    fingerprint.update(repr(assignments).encode())
    return fingerprint.hexdigest()


def write_dataset_metadata(directory: Path, metadata: DatasetMetadata) -> None:
    """Write dataset.json for the arrays and test scans that are in `directory`."""
    write_metadata(
        directory, "dataset", metadata, [*_ARRAY_FILES, *_list_test_scans(metadata.teeth)]
    )


def recognize_dataset_files(location: Location) -> dict[str, bool]:
    """Return the files of an intact dataset at `location`, and whether each could be verified."""
    try:
        dataset = open_dataset(location)
        for row in dataset.get_rows("test"):
            dataset.load_test_scan(row)
    except RaydentError:
        return {}
    verified_names = [*dataset.training_files, *_list_test_scans(dataset.teeth)]
    return dict.fromkeys(verified_names, True) | dict.fromkeys(_PREVIEW_FILES, False)


def _list_test_scans(teeth: Sequence[ToothRecord]) -> list[str]:
    return [get_test_scan_name(row) for row, tooth in enumerate(teeth) if tooth.split == "test"]

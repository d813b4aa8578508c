"""Split a scan file into teeth that a model can translate, and merge the translations back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.face_repair import repair_faces
from raydent.geometry.mesh_io import ScanFile, add_synthetic_marker
from raydent.geometry.surface import FloatArray
from raydent.model.outcomes import ToothOutcomes, TranslationPlan
from raydent.model.tooth_prediction import SourceMismatchError, ToothPrediction
from raydent.teeth.deformation import Deformation, taper_deformation
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.jaw import ToothSegment, extract_tooth_segments, is_jaw

if TYPE_CHECKING:
    from raydent.model.model import AlignedScan, Model, Translation


@dataclass(frozen=True)
class ToothRejection:
    """Why one tooth was not translated. For a tooth of a jaw, `reason` starts with its number."""

    tooth: FdiNumber | None
    reason: str
    is_source_mismatch: bool = False


class TeethRejectedError(ScanError):
    """No tooth of a scan can be translated."""

    def __init__(self, rejections: Sequence[ToothRejection]) -> None:
        super().__init__("; ".join(rejection.reason for rejection in rejections))
        self.rejections = rejections


@dataclass(frozen=True)
class SegmentedScan:
    """A scan file with its registered teeth. Raises `TeethRejectedError` if it has none."""

    scan_file: ScanFile
    segments: list[ToothSegment]
    aligned_scans: list[AlignedScan]  # One per segment.
    rejections: list[ToothRejection]  # One per tooth of a jaw that is not translated.

    def __post_init__(self) -> None:
        if not self.segments:
            raise TeethRejectedError(self.rejections)

    @property
    def rejection_reasons(self) -> list[str]:
        return [rejection.reason for rejection in self.rejections]

    def attach_outcomes(
        self, model: Model, plan: TranslationPlan, outcomes: Sequence[ToothOutcomes]
    ) -> tuple[Self, list[ToothPrediction]]:
        """Return this scan without the teeth that contradict the source, and their predictions.

        `outcomes` has one item per segment. Raises `TeethRejectedError` if no tooth remains.
        """
        segments, predictions, rejections = [], [], list(self.rejections)
        for segment, scan, maps in zip(self.segments, self.aligned_scans, outcomes, strict=True):
            taper = partial(_taper_translation, model, segment)
            try:
                predictions.append(ToothPrediction(model, plan, scan, maps, segment.tooth, taper))
                segments.append(segment)
            except SourceMismatchError as error:
                rejections.append(_create_rejection(self.scan_file, segment.tooth, error))
        aligned_scans = [prediction.aligned_scan for prediction in predictions]
        return type(self)(self.scan_file, segments, aligned_scans, rejections), predictions

    def find_tooth_index(self, tooth: FdiNumber | None) -> int:
        """Return the index of the segment of `tooth`, or 0 for None. Raises if it was rejected."""
        for index, segment in enumerate(self.segments):
            if tooth in (None, segment.tooth):
                return index
        raise TeethRejectedError([each for each in self.rejections if each.tooth == tooth])

    def merge_vertices(self, translations: Sequence[Translation]) -> FloatArray:
        """Return all vertices of the file, with the tapered `translations` of its segments."""
        vertices = self.scan_file.surface.vertices.copy()
        for segment, translation in zip(self.segments, translations, strict=True):
            vertices[segment.vertex_indices] = translation.vertices
        if is_jaw(self.scan_file):  # A tooth that grows may reach its neighbor or the gum.
            return repair_faces(self.scan_file.surface, vertices)
        return vertices

    def merge_changes_mm(self, translations: Sequence[Translation]) -> FloatArray:
        """Return the `change_mm` of `translations` for all vertices of the file."""
        change_mm = np.zeros(len(self.scan_file.surface.vertices))
        for segment, translation in zip(self.segments, translations, strict=True):
            change_mm[segment.vertex_indices] = translation.change_mm
        return change_mm

    def serialize_translations(self, translations: Sequence[Translation]) -> bytes:
        """Return the file's content, marked as synthetic, with the tapered `translations`."""
        vertices = self.merge_vertices(translations)
        content = self.scan_file.serialize_with_vertices(vertices)
        # An unchanged scan is not synthetic.
        if (vertices != self.scan_file.surface.vertices).any():
            content = add_synthetic_marker(content, self.scan_file.suffix)
        return content


def segment_scan(model: Model, file: ScanFile, tooth: FdiNumber | None = None) -> SegmentedScan:
    """Register a single tooth, or a jaw's `tooth` on both sides (default: the model's tooth).

    Raises `ScanError` unless at least one tooth can be translated.
    """
    model.resolve_side(tooth)
    segments = extract_tooth_segments(file, tooth, model.metadata.cohort.default_tooth)
    return _align_segments(model, file, segments, _reject_missing_tooth(tooth, segments))


def segment_listed_teeth(model: Model, file: ScanFile, teeth: Sequence[FdiNumber]) -> SegmentedScan:
    """Register exactly `teeth`, as a manifest lists them. Raises as `segment_scan` does."""
    if len(teeth) > 1 and not is_jaw(file):
        raise ScanError(f"is one tooth, but the manifest lists it as {', '.join(map(str, teeth))}")
    segments, rejections = [], []
    for tooth in teeth:
        try:
            both_sides = extract_tooth_segments(file, tooth, tooth)
        except ScanError as error:
            rejections.append(ToothRejection(tooth, str(error)))
            continue
        segments += [segment for segment in both_sides if segment.tooth == tooth]
        rejections += _reject_missing_tooth(tooth, both_sides)
    return _align_segments(model, file, segments, rejections)


def _reject_missing_tooth(
    tooth: FdiNumber | None, segments: Sequence[ToothSegment]
) -> list[ToothRejection]:
    if tooth is None or tooth in [segment.tooth for segment in segments]:
        return []
    return [ToothRejection(tooth, f"tooth {tooth} is not among the jaw's labels")]


def _align_segments(
    model: Model, file: ScanFile, segments: list[ToothSegment], rejections: list[ToothRejection]
) -> SegmentedScan:
    aligned_segments, aligned_scans = [], []
    for segment in segments:
        try:
            aligned_scans.append(model.align_scan(segment.surface, segment.side))
            aligned_segments.append(segment)
        except ScanError as error:
            rejections.append(_create_rejection(file, segment.tooth, error))
    return SegmentedScan(file, aligned_segments, aligned_scans, rejections)


def _create_rejection(file: ScanFile, tooth: FdiNumber | None, error: ScanError) -> ToothRejection:
    reason = f"tooth {tooth} {error}" if is_jaw(file) else str(error)
    return ToothRejection(tooth, reason, isinstance(error, SourceMismatchError))


def _taper_translation(
    model: Model, segment: ToothSegment, translation: Translation
) -> Translation:
    """Taper the displacement at the segment's gum line, which may be inside the model's region."""
    if segment.displacement_weights.min() == 1:
        return translation
    tapered = taper_deformation(
        Deformation(translation.vertices, translation.change_mm, translation.change),
        segment.surface,
        translation.pose,
        model.template,
        segment.displacement_weights,
    )
    return replace(translation, **vars(tapered))

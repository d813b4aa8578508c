"""Compare two scans, and write the measurements, a page and the registered later scan."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import find_label_file
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.input_adapters import ToothInput, label_scan_errors
from raydent.report.colormap import NEUTRAL_THRESHOLD_MM
from raydent.report.gallery import render_gallery_page
from raydent.report.viewer import ViewerItem
from raydent.storage import publish_directory
from raydent.teeth.compare import (
    Comparison,
    ReferencePose,
    compare_with_poses,
    estimate_reference_pose,
)
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.jaw import extract_tooth_surface

CHANGE_FILENAME, REPORT_FILENAME = "change.json", "report.html"
_ALIGNED_FILE_STEM = "after_aligned"
_MAX_UNCERTAINTY_MM = 0.02  # This height error corresponds to about 2 mm³.


@dataclass(frozen=True, eq=False)
class ScanComparison:
    """The fields of change.json, and the change per vertex. Only the volumes are signed."""

    volume_mm3: float
    biting_volume_mm3: float
    mean_loss_mm: float
    max_loss_mm: float
    max_gain_mm: float
    alignment_rms_mm: float
    alignment_error_mm: float
    unchanged_share: float
    after_to_before: FloatArray  # (4, 4): aligns the later scan to the earlier.
    # At each vertex of the later tooth. NaN where the earlier one has no surface.
    change_mm: FloatArray = field(repr=False)
    warnings: list[str]

    def format_measurements(self) -> dict[str, str]:
        """Return the measurements as text with units, by display name."""
        return {
            "Volume change": f"{self.volume_mm3:+z.2f} mm³",
            "On the biting surface": f"{self.biting_volume_mm3:+z.2f} mm³",
            "Mean height loss": f"{self.mean_loss_mm:z.3f} mm",
            "Largest loss": f"{self.max_loss_mm:.2f} mm",
            "Largest gain": f"{self.max_gain_mm:.2f} mm",
            "Unchanged surface": f"{self.unchanged_share:.0%}",
            "Alignment, RMS": f"{self.alignment_rms_mm:.3f} mm",
        }


def compare_inputs(
    before: ToothInput,
    after: ToothInput,
    output_directory: Path | None = None,
    tooth: FdiNumber | None = None,
) -> ScanComparison:
    """Measure the change from `before` to `after`, and write it to any `output_directory`.

    `tooth` selects one tooth of a jaw. An earlier comparison is replaced. Raises `ScanError` if a
    scan cannot be registered.
    """
    earlier, reference = _register_scan(before, tooth, tooth)
    later, (later_pose, _) = _register_scan(after, tooth, reference.tooth)
    with label_scan_errors(f"{before.label} and {after.label}"):
        comparison = compare_with_poses(
            earlier, reference.pose, later, later_pose, reference.template
        )
    result = ScanComparison(
        **comparison.figures(),
        after_to_before=comparison.motion,
        change_mm=comparison.change_mm,
        warnings=list_warnings(comparison),
    )
    if output_directory is None:
        return result
    item = ViewerItem(
        " to ".join(scan.path.name if scan.path else scan.label for scan in (before, after)),
        rigid_transform.transform_surface(comparison.upright_transform, earlier),
        rigid_transform.transform_surface(comparison.upright_transform @ comparison.motion, later),
        comparison.change_mm,
        result.format_measurements(),
    )
    page = render_gallery_page([item], title="Measured change", notices=result.warnings)
    record = {**comparison.figures(), "after_to_before": comparison.motion.tolist()}
    files = {
        CHANGE_FILENAME: (json.dumps(record, indent=2) + "\n").encode(),
        REPORT_FILENAME: page.encode(errors="replace"),
        _ALIGNED_FILE_STEM + after.scan_file.suffix: after.scan_file.serialize_with_vertices(
            rigid_transform.transform_points(comparison.motion, after.scan_file.surface.vertices)
        ),
    }
    paths = [scan.path for scan in (before, after) if scan.path]
    sources = [*paths, *filter(None, map(find_label_file, paths))]
    with publish_directory(output_directory, "compare", list(files), sources=sources) as directory:
        for name, content in files.items():
            (directory / name).write_bytes(content)
    return result


def list_warnings(comparison: Comparison) -> list[str]:
    """Return warnings for a change within scan noise and for an uncertain registration."""
    warnings = []
    if abs(comparison.change.largest_height_mm) < NEUTRAL_THRESHOLD_MM:
        warnings.append(
            f"Every height is within {NEUTRAL_THRESHOLD_MM} mm, as in two scans taken on one day."
        )
    if comparison.registration.uncertainty_mm > _MAX_UNCERTAINTY_MM:
        warnings.append(
            "Little surface is unchanged, so heights may be off by "
            f"{comparison.registration.uncertainty_mm:.2f} mm or more. Check the cross-section."
        )
    return warnings


def _register_scan(
    item: ToothInput, tooth: FdiNumber | None, reference_tooth: FdiNumber | None
) -> tuple[Surface, ReferencePose]:
    with label_scan_errors(item.label):
        scan = extract_tooth_surface(item.scan_file, tooth)
        return scan, estimate_reference_pose(scan, reference_tooth)

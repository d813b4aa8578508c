"""Check that a scan is one tooth, in millimeters, of the template's type."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.surface import FloatArray
from raydent.teeth.template import POSE_AND_SIZE_BASIS_COUNT, Template, compute_outline_widths_mm

_WIDTH_RANGE_MM = (5.0, 32.0)  # From a small premolar's crown to a molar with its roots.
_MAX_PREMOLAR_WIDTH_MM = 8.6  # Applies to the minimum width of a template.
_MM_PER_UNIT = {"metres": 1000, "centimetres": 10, "inches": 25.4, "micrometres": 0.001}
# Squared residual times area that costs as much as one standard deviation along a mode.
_RIDGE_PENALTY_MM4 = 0.02


@dataclass(frozen=True)
class FitMetrics:
    """How well an aligned scan fits a template."""

    coverage: float  # The fraction of the template region's area that the scan covers.
    misfit_mm: float  # RMS distance from the template, after fitting size and pose.
    pose_cost: float  # As misfit_mm, but also fitting the shape modes. Ranks candidate poses.


def check_size(points: FloatArray) -> None:
    """Raise `ScanError`, naming any likely units, unless `points` is the size of a tooth in mm."""
    width_mm = 2 * float(np.quantile(np.linalg.norm(points - points.mean(axis=0), axis=1), 0.9))
    if _WIDTH_RANGE_MM[0] <= width_mm <= _WIDTH_RANGE_MM[1]:
        return
    units = [name for name, factor in _MM_PER_UNIT.items() if 8 < width_mm * factor < 20]
    if units:
        hint = f"its units look like {' or '.join(units)}, and must be millimetres"
    else:
        hint = "it must be a single tooth, in millimetres"
    raise ScanError(f"is {width_mm:.3g} mm across, where a tooth is about 12: {hint}")


def measure_fit(radii: FloatArray, template: Template) -> FitMetrics:
    """Fit `template` to the radial map `radii`. Errors are infinite below 10% coverage."""
    is_valid = np.isfinite(radii) & template.region_mask
    area = template.area_mm2[is_valid]
    coverage = float(area.sum() / template.area_mm2[template.region_mask].sum())
    if coverage < 0.1:
        return FitMetrics(coverage, np.inf, np.inf)
    # One Gram matrix serves both fits. Its last row and column are those of the residuals.
    residuals = (radii - template.radii) * template.ray_cosines
    columns = (
        np.c_[template.variation_basis[is_valid], residuals[is_valid]] * np.sqrt(area)[:, None]
    )
    gram = columns.T @ columns

    def compute_rms_residual_mm(indices: Sequence[int]) -> float:
        normal_matrix = gram[np.ix_(indices, indices)] + _RIDGE_PENALTY_MM4 * np.eye(len(indices))
        explained = gram[indices, -1] @ np.linalg.solve(normal_matrix, gram[indices, -1])
        return float(np.sqrt(max(gram[-1, -1] - explained, 0) / area.sum()))

    misfit_mm = compute_rms_residual_mm(range(POSE_AND_SIZE_BASIS_COUNT))
    shape_cost = compute_rms_residual_mm(range(len(gram) - 1)) + 0.25 * misfit_mm
    return FitMetrics(coverage, misfit_mm, shape_cost / coverage)


def check_fit(
    fit: FitMetrics,
    radii: FloatArray,
    points: FloatArray,
    template: Template,
    require_same_kind: bool,
) -> None:
    """Raise `ScanError` unless the aligned `radii` and sample `points` match `template`.

    `require_same_kind=False` widens the tolerances, for a template of another tooth type.
    """
    if cause := _find_rejection_reason(
        fit, radii, points, template, 1.0 if require_same_kind else 1.7
    ):
        raise ScanError(f"is not one tooth of the expected kind: {cause}")


def _find_rejection_reason(
    fit: FitMetrics,
    radii: FloatArray,
    points: FloatArray,
    template: Template,
    tolerance_factor: float,
) -> str:
    template_points = template.points[template.support_mask]
    is_outside = (
        np.hypot(*points[:, :2].T) > template.axis_distance_mm[template.support_mask].max() + 2.5
    )
    if (is_outside | (points[:, 2] > template_points[:, 2].max() + 3)).mean() > 0.12:
        return "much of it lies outside one crown"
    if fit.coverage < 0.6 / tolerance_factor:
        return f"it covers only {fit.coverage:.0%} of the crown"
    if np.isfinite(radii[template.axis_distance_mm < 1.5]).mean() < 0.6:
        return "the center of its occlusal surface is missing"
    offsets_mm = template.chart.compute_radial_offsets_mm(radii, points)
    if (np.abs(offsets_mm) < 0.25).sum() < 0.4 * np.isfinite(offsets_mm).sum():
        return "its points do not form a surface"
    crown = template.chart.compute_points(radii)[np.isfinite(radii)]
    widths, expected = compute_outline_widths_mm(crown), template.outline_widths_mm
    relative_error, log_ratios = fit.misfit_mm / expected[0], np.log(widths / expected)
    # A small molar is as wide as a large premolar, but neither has the other's shape.
    is_premolar = expected[0] < _MAX_PREMOLAR_WIDTH_MM
    has_other_size = (
        log_ratios.mean() > 0.14 * tolerance_factor**2
        if is_premolar
        else log_ratios.mean() < -0.2 * tolerance_factor**2
    )
    is_other_kind = has_other_size and relative_error > 0.034 and not template.is_anterior
    if is_other_kind or np.abs(log_ratios).max() > 0.24 * tolerance_factor**2:
        return "its crown is {:.1f} x {:.1f} mm, not about {:.1f} x {:.1f}".format(
            *widths, *expected
        )
    if relative_error > 0.064 * tolerance_factor:
        return f"its RMS distance from the template is {fit.misfit_mm:.2f} mm"
    # A sphere or a box fits as well as a heavily worn tooth, which has a fossa or a flat top.
    if (
        relative_error > 0.035
        and not template.is_anterior
        and _compute_fossa_depth_mm(radii, template) < 0.12
        and not _is_worn_flat(radii, template)
    ):
        return "it has neither cusps nor a fossa"
    return ""


def _is_worn_flat(radii: FloatArray, template: Template) -> bool:
    """Return whether the top is flat, unlike a sphere's, and the walls curved, unlike a box's."""
    normals = template.chart.compute_normals(template.complete_radial_map(radii))
    top_normals = normals[template.axis_distance_mm < 2.5]
    cosines = normals[np.isfinite(radii) & template.region_mask] @ top_normals.mean(axis=0)
    wall_cosines = cosines[cosines < 0.7]
    is_curved = (
        len(wall_cosines) > 0 and np.median(np.abs(wall_cosines - np.median(wall_cosines))) > 0.04
    )
    return bool(is_curved and np.linalg.norm(top_normals.std(axis=0)) < 0.1)


def _compute_fossa_depth_mm(radii: FloatArray, template: Template) -> float:
    """Return the maximum depth of the occlusal surface below its convex hull."""
    from scipy.spatial import ConvexHull

    is_occlusal = np.isfinite(radii) & (template.axis_distance_mm < 4)
    points = template.chart.compute_points(radii)[is_occlusal & template.support_mask]
    planes = ConvexHull(np.r_[points, np.zeros((1, 3))]).equations
    return float(-(points @ planes[:, :3].T + planes[:, 3]).max(axis=1).min())

"""Measure the change between two scans of one tooth, without a trained model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth import displacement, global_registration, template_builder
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.pose import Pose, find_pose
from raydent.teeth.registration import RegistrationResult, refine_registration, register_walls
from raydent.teeth.template import Template

# Two scans show one tooth if either statistic of their side-wall distances is within its limit.
# The median tolerates large local changes. docs/compare.md reports the error rates.
MAX_MEDIAN_WALL_DISTANCE_MM = 0.02
MAX_P90_WALL_DISTANCE_MM = 0.1
MAX_ANTERIOR_P90_WALL_DISTANCE_MM = 0.05  # Different people's incisors are more alike.

# The teeth whose reference templates are tried on a scan without a tooth number.
_POSTERIOR_TEETH = [FdiNumber(16), FdiNumber(14)]
_ANTERIOR_TEETH = [FdiNumber(11), FdiNumber(13), FdiNumber(41)]
# A small template can fit one cusp of a molar, so an anterior one must fit clearly better.
_ANTERIOR_COST_FACTOR = 1.4


class ReferencePose(NamedTuple):
    """The coarse `pose` of a scan against the reference template of `tooth`."""

    pose: Pose
    tooth: FdiNumber

    @property
    def template(self) -> Template:
        """The template that `pose` aligns the scan to."""
        return template_builder.build_reference_template(self.tooth)


@dataclass(frozen=True)
class Comparison:
    """The alignment of two scans of one tooth, and the change measured between them."""

    motion: FloatArray  # Aligns the later scan to the earlier, in the earlier scan's frame.
    upright_transform: FloatArray  # From that frame to one with occlusal +z. Never a reflection.
    change: displacement.ChangeMetrics
    change_mm: FloatArray  # At each vertex of the later scan. NaN where the earlier has no surface.
    registration: RegistrationResult

    def figures(self) -> dict[str, float]:
        """Return the metrics by their change.json keys. Volume is signed; losses are positive."""
        metrics = {
            "volume_mm3": self.change.volume_mm3,
            "biting_volume_mm3": self.change.biting_volume_mm3,
            "mean_loss_mm": -self.change.mean_height_mm,
            "max_loss_mm": -self.change.lowest_height_mm,
            "max_gain_mm": self.change.highest_height_mm,
            "alignment_rms_mm": self.registration.residual_mm,
            "alignment_error_mm": self.registration.uncertainty_mm,
            "unchanged_share": self.registration.unchanged_fraction,
        }
        return {name: round(value, 4) + 0.0 for name, value in metrics.items()}


def compare(before: Surface, after: Surface) -> Comparison:
    """Align the scan `after` to `before`, both in mm, and measure the change between them.

    Raises `ScanError` if either is not a tooth, or if they are different teeth.
    """
    reference = estimate_reference_pose(before)
    after_pose = estimate_reference_pose(after, reference.tooth).pose
    return compare_with_poses(before, reference.pose, after, after_pose, reference.template)


def estimate_reference_pose(scan: Surface, tooth: FdiNumber | None = None) -> ReferencePose:
    """Align `scan` to the simulator's mean `tooth`, or if that is None, to the best-fitting kind.

    The molar and the upper premolar, which share a chart, are tried for any posterior `tooth`.
    Raises `ScanError` if no
    template fits.
    """
    candidates = [tooth] if tooth and tooth.is_anterior else _POSTERIOR_TEETH
    references, errors = [], []
    for candidate in candidates if tooth else _POSTERIOR_TEETH + _ANTERIOR_TEETH:
        template = template_builder.build_reference_template(candidate)
        try:
            pose = find_pose(scan, template, require_same_kind=False)
            references.append(ReferencePose(pose, candidate))
        except ScanError as error:
            errors.append(error)
    if not references:
        raise errors[0]
    return min(
        references,
        key=lambda r: r.pose.fit.pose_cost * (_ANTERIOR_COST_FACTOR if r.tooth.is_anterior else 1),
    )


def compare_with_poses(
    before: Surface, before_pose: Pose, after: Surface, after_pose: Pose, template: Template
) -> Comparison:
    """Like `compare`, with poses against `template`: a reference template, or a model's."""
    chart, upright = template.chart, _remove_reflection(before_pose.transform)
    # The radial map covers little below z = 0, where a heavily worn tooth has its only walls.
    max_offset_mm = 0 if template.is_anterior else 2
    z_offset_mm = float(np.clip(-_estimate_gum_height_mm(upright, before), 0, max_offset_mm))
    upright = _translate_along_z(upright, z_offset_mm)
    fixed = rigid_transform.transform_surface(upright, Surface(before.vertices, before_pose.faces))
    moving = Surface(after.vertices, after_pose.faces)
    before_radii = chart.compute_radial_map(fixed)
    before_template = Template.from_radial_maps([before_radii[None]], chart, template.is_anterior)
    # Wear misleads a search against the tooth itself, and atypical anatomy one against the mean.
    points = sample_surface_points(
        after, global_registration.SAMPLE_POINT_COUNT, np.random.default_rng(0)
    )
    coarse_transform = _remove_reflection(after_pose.transform)
    initial_transforms = [
        *global_registration.find_initial_transforms(
            points, before_template, (False,), max_candidates=2
        ),
        _translate_along_z(coarse_transform, z_offset_mm),
        _translate_along_z(
            coarse_transform,
            _estimate_gum_height_mm(upright, before)
            - _estimate_gum_height_mm(coarse_transform, after),
        ),
    ]
    registration = refine_registration(
        fixed,
        moving,
        _select_initial_transform(fixed, moving, initial_transforms, template),
        template,
    )
    aligned = rigid_transform.transform_surface(registration.transform, moving)
    after_radii = chart.compute_radial_map(aligned)
    heights = displacement.compute_height_changes_mm(before_radii, after_radii, before_template)
    vertex_changes_mm = ndimage.map_coordinates(
        heights, chart.project_points(aligned.vertices)[:2], order=1, cval=np.nan
    )
    # The base or interior of a closed crown lies on the same rays as the outer surface.
    is_occluded = chart.compute_radial_offsets_mm(after_radii, aligned.vertices) < -1
    vertex_changes_mm[is_occluded] = np.nan
    metrics = displacement.measure_change(before_radii, after_radii, before_template)
    return Comparison(
        np.linalg.inv(upright) @ registration.transform,
        upright,
        metrics,
        vertex_changes_mm,
        registration,
    )


def _select_initial_transform(
    fixed: Surface, moving: Surface, initial_transforms: list[FloatArray], template: Template
) -> FloatArray:
    candidates = (
        register_walls(fixed, moving, initial, template) for initial in initial_transforms
    )
    transform, wall_distances_mm = min(candidates, key=lambda candidate: np.median(candidate[1]))
    median_mm, p90_mm = np.quantile(wall_distances_mm, [0.5, 0.9])
    max_p90_mm = (
        MAX_ANTERIOR_P90_WALL_DISTANCE_MM if template.is_anterior else MAX_P90_WALL_DISTANCE_MM
    )
    if median_mm > MAX_MEDIAN_WALL_DISTANCE_MM and p90_mm > max_p90_mm:
        raise ScanError(
            "are not the same tooth, or too little of it is unchanged: the 90th percentile of "
            f"their side-wall distances is {p90_mm:.2f} mm; "
            f"the limit is {max_p90_mm} mm"
        )
    return transform


def _translate_along_z(transform: FloatArray, offset_mm: float) -> FloatArray:
    return rigid_transform.make_translation(np.array([0, 0, offset_mm])) @ transform


def _estimate_gum_height_mm(transform: FloatArray, scan: Surface) -> float:
    used_vertices = scan.vertices[~scan.find_unused_vertices()]
    return float(
        np.quantile(rigid_transform.transform_points(transform, used_vertices)[:, 2], 0.02)
    )


def _remove_reflection(transform: FloatArray) -> FloatArray:
    return (
        rigid_transform.X_REFLECTION @ transform
        if rigid_transform.is_reflection(transform)
        else transform
    )

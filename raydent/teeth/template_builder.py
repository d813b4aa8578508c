"""Fit a template to unaligned scans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from raydent.geometry import rigid_transform
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.pose import Pose
from raydent.teeth.simulator import create_simulated_tooth
from raydent.teeth.template import Template
from raydent.teeth.tooth_charts import get_tooth_chart

MAX_TEMPLATE_TEETH = 240  # More would not change the mean.


@dataclass(frozen=True)
class AlignedTooth:
    """One tooth's pose and domain, and whether its side was given rather than inferred."""

    pose: Pose
    domain: str
    is_side_known: bool


# (template, count, require_same_kind): aligns the first `count` teeth, omitting rejected scans.
BatchAligner = Callable[[Template, int, bool], Sequence[AlignedTooth]]


@cache
def build_reference_template(tooth: FdiNumber) -> Template:
    """Return the mean of `generate_reference_teeth(tooth)`, on the chart of `tooth`.

    It only determines the template's frame and, for upper molars and anterior teeth, the side.
    """
    chart = get_tooth_chart(tooth).chart
    maps = [chart.compute_radial_map(mesh) for mesh in generate_reference_teeth(tooth)]
    return Template.from_radial_maps([np.stack(maps)], chart, tooth.is_anterior)


def generate_reference_teeth(tooth: FdiNumber, count: int = 12) -> list[Surface]:
    """Return `count` simulated right teeth of ages 20 to 64, in the frame of the chart of `tooth`.

    Tooth 16 represents all molars, and is scaled down to represent premolars.
    """
    simulated_tooth = tooth.to_side("right") if tooth.is_anterior else FdiNumber(16)
    transform = np.diag(
        [1.0, 1, 1, 1] if tooth.is_molar or tooth.is_anterior else [0.68, 0.84, 1, 1]
    )
    transform[:3, 3] -= get_tooth_chart(tooth).origin_mm
    return [
        rigid_transform.transform_surface(
            transform,
            create_simulated_tooth(simulated_tooth, seed).generate_scan(
                20 + 4 * (seed % 12), ring_count=24
            ),
        )
        for seed in range(count)
    ]


def fit_template(align_teeth: BatchAligner, kind: FdiNumber, is_prealigned: bool) -> Template:
    """Fit a template of tooth `kind`: from the medoid, alternate averaging and alignment.

    If `is_prealigned`, the scans have a common frame, which is stored in `Template.frames`.
    """
    reference = build_reference_template(kind)
    initial_teeth = align_teeth(reference, 40, False)
    template = _build_medoid_template(
        [tooth for tooth in initial_teeth if tooth.is_side_known] or initial_teeth, reference
    )
    teeth = align_teeth(template, 60, False)
    # If neither the manifest nor the reference gives the side, assume most are on `kind.side`.
    is_side_ambiguous = not (kind.is_anterior or (kind.is_upper and kind.is_molar)) and not any(
        t.is_side_known for t in teeth
    )
    should_reflect = (
        is_side_ambiguous and sum(tooth.pose.side == kind.side for tooth in teeth) < len(teeth) / 2
    )
    template = _build_mean_template(teeth, reference, should_reflect)
    for count, require_same_kind in ((60, False), (MAX_TEMPLATE_TEETH, True)):
        teeth = align_teeth(template, count, require_same_kind)
        template = _build_mean_template(teeth, reference)
    if is_prealigned:
        template = replace(template, frames=_estimate_input_frames(teeth))
        template = replace(
            _build_mean_template(align_teeth(template, MAX_TEMPLATE_TEETH, True), reference),
            frames=template.frames,
        )
    return template


def _build_medoid_template(teeth: Sequence[AlignedTooth], reference: Template) -> Template:
    maps = np.stack([tooth.pose.radii for tooth in teeth])
    rows = np.stack([reference.complete_radial_map(radii)[reference.region_mask] for radii in maps])
    distances = np.abs(rows[:, None] - rows[None]).mean(axis=2)
    coverage = np.array([tooth.pose.fit.coverage for tooth in teeth])
    medoid = maps[[np.argmin(np.median(distances, axis=1) / coverage)]]
    return Template.from_radial_maps([medoid], reference.chart, reference.is_anterior)


def _build_mean_template(
    teeth: Sequence[AlignedTooth], reference: Template, should_reflect: bool = False
) -> Template:
    domains = sorted({tooth.domain for tooth in teeth})
    stacks = [np.stack([t.pose.radii for t in teeth if t.domain == name]) for name in domains]
    return Template.from_radial_maps(
        [stack[:, ::-1] if should_reflect else stack for stack in stacks],
        reference.chart,
        reference.is_anterior,
    )


def _estimate_input_frames(teeth: Sequence[AlignedTooth]) -> FloatArray:
    """Return, for each side, the transform from the common input frame to the template's."""
    frames = []
    for side in ("right", "left"):
        transforms = [tooth.pose.transform for tooth in teeth if tooth.pose.side == side]
        if len(transforms) > len(teeth) / 10:  # A smaller minority is misclassified sides.
            frames.append(rigid_transform.compute_median_transform(np.stack(transforms)))
    return np.stack(frames)

"""Measure each tooth's chart against the spherical one, and registration from random poses.

RAYDENT_REAL_DATA=DIR python benchmarks/chart.py [FDI ...] [--search]

DIR/mouths has labeled jaws as .npz files. `--search` also prints the best origin and scales.
"""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from real_teeth import load_right_teeth
from scipy.optimize import minimize

from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.chart import SPHERICAL_CHART, Chart
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.fdi import FdiNumber, Side
from raydent.teeth.pose import Pose, find_pose
from raydent.teeth.template import Template
from raydent.teeth.template_builder import AlignedTooth, fit_template, generate_reference_teeth
from raydent.teeth.tooth_charts import ToothChart, get_tooth_chart

_EDGE_DEPTH_MM = 1.0  # The incisal edge or the cusps: the part of a crown this near to its top.
_EDGE_WEIGHT = 4  # In the search, relative to the other surface, because wear falls there.
_MISSING_CELL_MM = 0.8  # In the search, the cell size of the surface that a chart misses.
_MAX_ROTATION_DEGREES = 45  # Crowded teeth deviate less from their arch than a wrong pose does.


def align_scans(
    scans: Sequence[Surface], template: Template, side: Side | None, is_strict: bool = True
) -> dict[int, Pose]:
    """Return the pose of each accepted scan, by its index."""
    poses = {}
    for index, scan in enumerate(scans):
        with suppress(ScanError):
            poses[index] = find_pose(scan, template, side, is_strict)
    return poses


def measure_registration(tooth: FdiNumber, teeth: Sequence[Surface]) -> list[Surface]:
    """Fit a template to the first half of `teeth`, and print its success on the second half.

    Return all accepted teeth, in that template's frame.
    """
    rng = np.random.default_rng(0)
    motions = [rigid_transform.sample_random_transform(rng) for _ in teeth]
    scans = [rigid_transform.transform_surface(*pair) for pair in zip(motions, teeth, strict=True)]
    training_count = len(scans) // 2

    def align_teeth(template: Template, count: int, is_strict: bool) -> list[AlignedTooth]:
        poses = align_scans(scans[:training_count][:count], template, "right", is_strict)
        return [AlignedTooth(pose, "all", True) for pose in poses.values()]

    template = fit_template(align_teeth, tooth, False)
    poses = align_scans(scans, template, "right")
    # A correct pose maps the arch's anatomical frame to about the same rotation for every tooth.
    rotations = np.array([(pose.transform @ motions[i])[:3, :3] for i, pose in poses.items()])
    cosines = (np.einsum("aij,bij->ab", rotations, rotations) - 1) / 2
    is_correct = cosines[np.median(cosines, axis=1).argmax()] > np.cos(
        np.radians(_MAX_ROTATION_DEGREES)
    )
    is_held_out = np.array(list(poses)) >= training_count
    sides = [pose.side for pose in align_scans(scans[training_count:], template, None).values()]
    print(
        f"{tooth}: of {len(scans) - training_count} held-out teeth, {is_held_out.sum()} accepted, "
        f"{is_correct[is_held_out].sum()} in the correct pose; "
        f"side detected for {sides.count('right')} of {len(sides)}"
    )
    return [
        rigid_transform.transform_surface(pose.transform, scans[i]) for i, pose in poses.items()
    ]


def measure_cell_sizes_mm(chart: Chart, mesh: Surface, points: FloatArray) -> FloatArray:
    """Return the longer side of the fine cell at each of `points`; NaN if the chart misses it."""
    radii = chart.fine.compute_radial_map(mesh)
    steps = np.gradient(chart.fine.compute_points(radii), axis=(0, 1))
    sizes_mm = chart.fine.interpolate_at_points(np.linalg.norm(steps, axis=-1).max(axis=0), points)
    is_visible = np.abs(chart.fine.compute_radial_offsets_mm(radii, points)) < 0.25
    return np.where(is_visible, sizes_mm, np.nan)


def measure_chart(chart: Chart, mesh: Surface) -> list[float]:
    """Return the columns of `print_chart_row` for one `mesh`."""
    points = sample_surface_points(mesh, 2000, np.random.default_rng(0))
    radii, fine_radii = chart.compute_radial_map(mesh), chart.fine.compute_radial_map(mesh)
    fine_mesh = chart.fine.convert_to_mesh(fine_radii, np.isfinite(fine_radii))
    distances_mm = compute_surface_distances_mm(points, fine_mesh)
    edge_height_mm = points[:, 2].max() - _EDGE_DEPTH_MM
    is_edge = points[:, 2] > edge_height_mm
    return [
        100 * np.mean(distances_mm < 0.05),
        1000 * distances_mm[np.isfinite(measure_cell_sizes_mm(chart, mesh, points))].mean(),
        1000 * distances_mm[is_edge].mean(),
        np.sum(chart.compute_points(radii)[..., 2] > edge_height_mm),
    ]


def print_chart_row(name: str, chart: Chart, teeth: Sequence[Surface]) -> None:
    area, distance, edge_distance, cells = np.mean([measure_chart(chart, t) for t in teeth], axis=0)
    print(
        f"  {name:<22} {area:.1f}% of the area within 0.05 mm; {distance:.1f} um from the fine "
        f"map, {edge_distance:.1f} um on the edge; {cells:.0f} coarse cells on the edge"
    )


def translate_teeth(teeth: Sequence[Surface], origin_mm: Sequence[float]) -> list[Surface]:
    return [Surface(tooth.vertices - origin_mm, tooth.faces) for tooth in teeth]


def search_chart(teeth: Sequence[Surface]) -> ToothChart:
    """Return the chart with the least RMS cell size. Its origin is in the frame of `teeth`."""
    samples = [sample_surface_points(tooth, 1500, np.random.default_rng(0)) for tooth in teeth]
    weights = np.concatenate(
        [np.where(p[:, 2] > p[:, 2].max() - _EDGE_DEPTH_MM, _EDGE_WEIGHT, 1) for p in samples]
    )

    def build_chart(parameters: FloatArray) -> ToothChart:
        y_scale, z_scale = np.exp(parameters[:2]).round(2).tolist()
        return ToothChart(Chart((1.0, y_scale, z_scale)), (0.0, *parameters[2:].round(2).tolist()))

    def compute_cost(parameters: FloatArray) -> float:
        candidate = build_chart(parameters)
        pairs = zip(translate_teeth(teeth, candidate.origin_mm), samples, strict=True)
        sizes_mm = np.concatenate(
            [measure_cell_sizes_mm(candidate.chart, t, p - candidate.origin_mm) for t, p in pairs]
        )
        return float(np.average(np.fmin(sizes_mm, _MISSING_CELL_MM) ** 2, weights=weights))

    options = {"initial_simplex": np.r_[np.zeros((1, 4)), np.diag([-0.3, 0.3, -0.5, -1])]}
    result = minimize(
        compute_cost, np.zeros(4), method="Nelder-Mead", options=options | {"maxfev": 80}
    )
    return build_chart(result.x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teeth", nargs="*", default=[11, 12, 13, 41, 42, 43, 14, 44, 16, 46])
    parser.add_argument("--search", action="store_true")
    arguments = parser.parse_args()
    for tooth in (FdiNumber.from_text(text).to_side("right") for text in arguments.teeth):
        real_teeth = load_right_teeth(Path(os.environ["RAYDENT_REAL_DATA"], "mouths"), tooth)
        cohorts = {
            "real": measure_registration(tooth, real_teeth)[::2],
            "simulated": generate_reference_teeth(tooth),
        }
        chart = get_tooth_chart(tooth).chart
        best = (
            search_chart(cohorts["real"][::3] + cohorts["simulated"][::2])
            if arguments.search
            else None
        )
        if best:
            print(f"  Best: scales {best.chart.scales}, origin moved by {best.origin_mm} mm")
        for name, teeth in cohorts.items():
            print_chart_row(f"{name}, spherical", SPHERICAL_CHART, teeth)
            if chart.is_stretched:
                print_chart_row(f"{name}, stretched", chart, teeth)
            if best:
                print_chart_row(f"{name}, best", best.chart, translate_teeth(teeth, best.origin_mm))


if __name__ == "__main__":
    main()

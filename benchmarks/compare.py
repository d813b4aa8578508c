"""The accuracy of `raydent compare`: python benchmarks/compare.py [PAIRS]

With RAYDENT_REAL_DATA set, it also runs on that directory's `worn` and `wear_series`.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import trimesh

from raydent.errors import ScanError
from raydent.geometry import rigid_transform
from raydent.geometry.chart import SPHERICAL_CHART
from raydent.geometry.mesh_io import read_scan
from raydent.geometry.sampling import compute_area_vectors
from raydent.geometry.surface import FloatArray, Surface
from raydent.teeth.compare import compare, estimate_reference_pose
from raydent.teeth.displacement import measure_change
from raydent.teeth.simulator import SimulatedMolar
from raydent.teeth.template import Template

ScanPair = tuple[Surface, Surface, float]  # Upright, in one frame, with the true change of volume.


def compute_swept_volume_mm3(before: Surface, after: Surface) -> float:
    """The volume between two meshes whose vertices correspond. Simpson's rule is exact here."""
    halfway = Surface((before.vertices + after.vertices) / 2, before.faces)
    areas = (
        compute_area_vectors(before)
        + 4 * compute_area_vectors(halfway)
        + compute_area_vectors(after)
    ) / 6
    return float((areas * (after.vertices - before.vertices)[before.faces].mean(axis=1)).sum())


def generate_simulated_pairs(count: int) -> Iterator[ScanPair]:
    """Each visit has its own gum line and mesh, of 4,000 to 11,000 vertices."""
    for seed in range(count):
        rng, molar = np.random.default_rng((6, seed)), SimulatedMolar((6, seed, 1))
        ages = rng.uniform(15, 39) + np.array([0, rng.uniform(10, 50)])
        ring_counts = rng.choice(range(36, 61), 2, replace=False)
        first, second = (
            molar.generate_series([0, a], a, int(n)) for a, n in zip(ages, ring_counts, strict=True)
        )
        yield (
            first[1],
            second[1],
            compute_swept_volume_mm3(*second) - compute_swept_volume_mm3(*first),
        )


def load_worn_pairs(directory: Path, count: int) -> Iterator[ScanPair]:
    """Real crowns with another kind of simulated wear. The second mesh is subdivided."""
    for path in sorted((directory / "scans").glob("*_16.ply"))[:count]:
        first, second = (
            read_scan(directory / name / path.name).surface for name in ("scans", "truth")
        )
        outward = np.sign(
            compute_area_vectors(first).sum(axis=0)
            @ (transform := estimate_reference_pose(first).pose.transform)[2, :3]
        )
        subdivided = Surface(*trimesh.remesh.subdivide(second.vertices, second.faces))
        volume_mm3 = outward * compute_swept_volume_mm3(first, second)
        yield (
            rigid_transform.transform_surface(transform, first),
            rigid_transform.transform_surface(transform, subdivided),
            volume_mm3,
        )


def run_whole_crown_icp(fixed: Surface, moving: Surface) -> FloatArray:
    """Point-to-plane ICP over the shared surface. It is given the true pose to start from."""
    before, transform = SPHERICAL_CHART.compute_radial_map(fixed), np.eye(4)
    template = Template.from_radial_maps([before[None]])
    for _ in range(10):
        residuals = (
            SPHERICAL_CHART.compute_radial_map(rigid_transform.transform_surface(transform, moving))
            - before
        ) * template.ray_cosines
        sqrt_weights = np.sqrt(template.area_mm2[is_valid := np.isfinite(residuals)])
        twist = np.linalg.lstsq(
            template.twist_jacobian[is_valid] * sqrt_weights[:, None],
            -residuals[is_valid] * sqrt_weights,
        )[0]
        transform = rigid_transform.from_twist(twist) @ transform
    return transform


def print_volume_errors(title: str, pairs: Iterable[ScanPair], noise_mm: float) -> None:
    rng, rows = np.random.default_rng(0), []
    for *scans, true_mm3 in pairs:
        first, second = (Surface(rng.normal(s.vertices, noise_mm), s.faces) for s in scans)
        before = SPHERICAL_CHART.compute_radial_map(first)
        after = SPHERICAL_CHART.compute_radial_map(
            rigid_transform.transform_surface(run_whole_crown_icp(first, second), second)
        )
        icp_mm3 = measure_change(
            before, after, Template.from_radial_maps([before[None]])
        ).volume_mm3
        try:
            comparison = compare(
                *(
                    rigid_transform.transform_surface(
                        rigid_transform.sample_random_transform(rng), s
                    )
                    for s in (first, second)
                )
            )
            rows.append((true_mm3, comparison.change.volume_mm3, icp_mm3))
        except ScanError:
            rows.append((true_mm3, np.nan, icp_mm3))
    true, estimated, icp = np.array(rows).T
    tolerance_mm3 = np.maximum(0.05 * np.abs(true), 0.3)
    print(
        f"{title}, {noise_mm} mm of noise: {len(true)} pairs, {np.isnan(estimated).sum()} rejected"
    )
    print(f"  median true change {np.median(np.abs(true)):.1f} mm3")
    for name, errors in (("compare", estimated - true), ("whole-crown ICP", icp - true)):
        print(
            f"  {name}: mean error {np.nanmean(np.abs(errors)):.2f} mm3, bias "
            f"{np.nanmean(errors):+.2f};"
            f" {(np.abs(errors) <= tolerance_mm3).mean():.0%} within 5% or 0.3"
        )


def print_false_accept_rate(title: str, scans: Iterable[Surface]) -> None:
    accepted = []
    for first, second in pairwise(scans):
        try:
            accepted.append(bool(compare(first, second)))
        except ScanError:
            accepted.append(False)
    print(f"{title}: {sum(accepted)} of {len(accepted)} pairs of different teeth accepted")


def print_wear_series(directory: Path) -> None:
    scans = {path.stem: read_scan(path).surface for path in sorted(directory.glob("*.ply"))}
    baseline, *others = scans
    repeats = (("0001", "0011"), ("1211", "2200", "2211", "2222"), ("2333", "4343"))
    groups = [[name for name in scans if name[:4] in group] for group in repeats]
    pairs = [pair for group in groups for pair in combinations(group, 2)]
    for first, second in dict.fromkeys([*pairs, *((baseline, other) for other in others)]):
        try:
            print(first, second, compare(scans[first], scans[second]).figures())
        except ScanError as error:
            print(first, second, error)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    for noise_mm in (0.005, 0.02):
        print_volume_errors("Simulated", generate_simulated_pairs(count), noise_mm)
    print_false_accept_rate(
        "Simulated",
        (pair[n % 2] for n, pair in enumerate(generate_simulated_pairs(count // 2 + 1))),
    )
    if data_directory := os.environ.get("RAYDENT_REAL_DATA"):
        print_volume_errors("worn", load_worn_pairs(Path(data_directory, "worn"), count), 0.005)
        print_false_accept_rate(
            "worn", (pair[0] for pair in load_worn_pairs(Path(data_directory, "worn"), count))
        )
        print_wear_series(Path(data_directory, "wear_series"))

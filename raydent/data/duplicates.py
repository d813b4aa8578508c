"""Detect duplicate scans and duplicate teeth. Both searches use a k-d tree, not all pairs."""

from collections.abc import Sequence

import numpy as np

from raydent.data.repeat_visits import find_repeat_visits
from raydent.geometry.surface import FloatArray, Surface
from raydent.geometry.weld import weld_vertices
from raydent.teeth.template import Template

_SHELL_COUNT = 16
_MAX_FINGERPRINT_DISTANCE_MM = 2e-4  # Above text rounding error, below scanner repeatability.
# RMS over the occlusal surface. docs/data.md gives the measured distances above and below it.
_MAX_OCCLUSAL_DISTANCE_MM = 0.04
_MAX_ANTERIOR_DISTANCE_MM = 0.02  # Incisors and canines are smoother, so they are more alike.


def get_max_duplicate_distance_mm(template: Template) -> float:
    """Return the RMS distance on `template.signature_mask` below which two crowns are one tooth."""
    return _MAX_ANTERIOR_DISTANCE_MM if template.is_anterior else _MAX_OCCLUSAL_DISTANCE_MM


def compute_scan_fingerprint(scan: Surface) -> FloatArray:
    """Return a vector invariant to pose, format, faces and vertex order, but not to reflection."""
    points = weld_vertices(scan.vertices)[0]
    points = points - points.mean(axis=0)
    radii = np.linalg.norm(points, axis=1)
    cumulative_radii = np.r_[0, np.sort(radii).cumsum()] / len(radii)
    shell_sums = np.interp(
        np.linspace(0, 1, _SHELL_COUNT + 1),
        np.linspace(0, 1, len(cumulative_radii)),
        cumulative_radii,
    )
    chirality = np.linalg.det(np.cos(np.outer([1, 2, 3], radii)) @ points)
    return np.r_[np.diff(shell_sums) * _SHELL_COUNT, np.sign(chirality)]


def find_duplicate_scans(fingerprints: Sequence[FloatArray]) -> list[tuple[int, int]]:
    """Return the index pairs of `fingerprints` that describe the same vertices."""
    from scipy.spatial import KDTree

    return (
        sorted(KDTree(np.array(fingerprints)).query_pairs(_MAX_FINGERPRINT_DISTANCE_MM, p=np.inf))
        if fingerprints
        else []
    )


def find_duplicate_teeth(maps: FloatArray, template: Template) -> list[tuple[int, int]]:
    """Return the index pairs of aligned radial `maps` of one tooth, remeshed, trimmed or worn."""
    from scipy.spatial import KDTree

    is_occlusal = template.signature_mask
    scale = (
        template.ray_cosines * np.sqrt(template.area_mm2 / template.area_mm2[is_occlusal].sum())
    )[is_occlusal]
    # A trimmed scan aligns slightly differently, so the rigid component is projected out.
    fields = np.c_[template.twist_jacobian[is_occlusal], template.modes[:, is_occlusal].T]
    basis = np.linalg.qr(fields * (scale / template.ray_cosines[is_occlusal])[:, None])[0]
    rigid_basis, shape_basis = basis[:, :6], basis[:, 6:]

    def compute_distance_mm(first: int, second: int) -> float:
        differences = (maps[first] - maps[second])[is_occlusal] * scale
        return float(np.linalg.norm(differences - rigid_basis @ (differences @ rigid_basis)))

    max_distance_mm = get_max_duplicate_distance_mm(template)
    # A projection never increases a distance, so it misses no pair.
    tree = KDTree(np.array([(radii[is_occlusal] * scale) @ shape_basis for radii in maps]))
    pairs = [
        pair
        for pair in tree.query_pairs(max_distance_mm)
        if compute_distance_mm(*pair) < max_distance_mm
    ]
    return sorted({*pairs, *find_repeat_visits(maps, template)})

"""Detect scans of one tooth at different stages of wear by their walls, which do not wear."""

from itertools import batched

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.template import Template

_MAX_WALL_DISTANCE_MM = 0.015  # docs/data.md gives the measured distances above and below it.
_MAX_ANTERIOR_WALL_DISTANCE_MM = 0.0075  # Incisors and canines are more alike.
_SAMPLE_COUNT = 400
_NEIGHBOR_COUNT = 8
_ITERATION_COUNT = 8
_BATCH_SIZE = 2048


def find_repeat_visits(maps: FloatArray, template: Template) -> list[tuple[int, int]]:
    """Return the index pairs of aligned radial `maps` whose walls coincide."""
    from scipy.spatial import KDTree

    if len(maps) < 2:
        return []
    cells = _sample_wall_cells(template)
    offsets_mm = np.array([radii[cells] for radii in maps]) * template.ray_cosines[cells]
    twists = template.twist_jacobian[cells]
    # Candidates are neighbors in the template's shape modes, with rigid motion projected out.
    modes = np.moveaxis(template.modes, 0, -1)[cells]
    shape_basis = np.linalg.qr(np.c_[twists, modes])[0][:, 6:]
    features = offsets_mm @ shape_basis
    neighbors = KDTree(features).query(features, min(_NEIGHBOR_COUNT + 1, len(maps)))[1]
    candidates = {
        (min(index, other), max(index, other))
        for index, others in enumerate(neighbors.tolist())
        for other in others
        if other != index
    }
    max_distance_mm = (
        _MAX_ANTERIOR_WALL_DISTANCE_MM if template.is_anterior else _MAX_WALL_DISTANCE_MM
    )
    pairs = []
    for batch in batched(sorted(candidates), _BATCH_SIZE, strict=False):
        first, second = np.transpose(batch)
        distances_mm = _compute_median_residuals(offsets_mm[first] - offsets_mm[second], twists)
        pairs += [batch[index] for index in np.flatnonzero(distances_mm < max_distance_mm)]
    return pairs


def _sample_wall_cells(template: Template) -> tuple[np.ndarray, ...]:
    """Return the indices of map cells that are evenly spaced by area over the walls."""
    is_wall = template.region_mask & (template.normals[..., 2] < 0.5)
    cumulative_area = np.cumsum(template.area_mm2[is_wall])
    quantiles = (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
    samples = np.searchsorted(cumulative_area, quantiles * cumulative_area[-1])
    return tuple(indices[samples] for indices in np.nonzero(is_wall))


def _compute_median_residuals(differences_mm: FloatArray, twists: FloatArray) -> FloatArray:
    """Return each row's median residual after a robust (Geman-McClure) fit of a rigid motion."""
    outer_products = np.einsum("ni,nj->nij", twists, twists).reshape(len(twists), -1)
    weights = np.ones_like(differences_mm)
    for _ in range(_ITERATION_COUNT):
        normal_matrices = (weights @ outer_products).reshape(-1, 6, 6)
        motions = np.linalg.solve(normal_matrices, ((weights * differences_mm) @ twists)[..., None])
        residuals_mm = np.abs(differences_mm - motions[..., 0] @ twists.T)
        medians_mm = np.median(residuals_mm, axis=1, keepdims=True)
        weights = (1 + (residuals_mm / (medians_mm + 1e-3)) ** 2) ** -2
    return medians_mm[:, 0]

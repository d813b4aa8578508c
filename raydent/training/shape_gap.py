"""The distance in mm between translated validation teeth and those of the target domain.

docs/registry.md defines it and gives its agreement with the true error.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from raydent.data.dataset import Dataset
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.teeth import shape_priors

# On simulated cohorts, 16 axes remove most of the anatomy, and 32 also remove part of the change.
_ANATOMY_AXIS_COUNT = 16
_MAX_ANATOMY_TEETH = 256
_QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64


class ShapeGap:
    """Compares the teeth at `rows_by_domain` as unpaired sets of height vectors."""

    def __init__(self, dataset: Dataset, rows_by_domain: Mapping[str, IndexArray]) -> None:
        self._dataset, self._rows_by_domain = dataset, rows_by_domain

    def compute_height_vectors(self, radial_maps: FloatArray) -> FloatArray:
        """Return one vector per map, whose norm is the RMS normal height after registration."""
        template = self._dataset.template
        twists, fit = shape_priors.compute_pose_response(template)
        area = template.area_mm2[template.region_mask]
        heights = (radial_maps * template.ray_cosines)[:, template.region_mask].astype(float)
        return (heights - heights @ fit.T @ twists.T) * np.sqrt(area / area.sum())

    def measure_gap_mm(self, displacements: FloatArray, source: str, target: str) -> float:
        """Return the gap after adding the height vectors `displacements` to the `source` teeth.

        It is the sum of two distances. That of the whole surfaces is dominated by the sampling
        error of anatomy, so that of their residuals from the main axes of anatomy is added.
        """
        source_shapes, target_shapes = self._shapes[source], self._shapes[target]
        sets, axes = (source_shapes + displacements, source_shapes, target_shapes), self._axes
        residual_sets = [shapes - shapes @ axes.T @ axes for shapes in sets]
        # An error at another position on each tooth barely changes a cell's standard deviation,
        # but adds its square to the total variance.
        variance_error = _compute_spread_errors(
            *(s.var(axis=0, ddof=1).sum() for s in residual_sets)
        )
        residual_mm = np.sqrt(_measure_distance_mm(*residual_sets) ** 2 + abs(variance_error))
        return _measure_distance_mm(*sets) + float(residual_mm)

    def _load_shapes(self, rows: IndexArray) -> FloatArray:
        return self.compute_height_vectors(self._dataset.radii[rows] - self._dataset.template.radii)

    @cached_property
    def _shapes(self) -> dict[str, FloatArray]:
        return {domain: self._load_shapes(rows) for domain, rows in self._rows_by_domain.items()}

    @cached_property
    def _axes(self) -> FloatArray:
        """The main axes of the training domain that varies least, and so has the least change."""
        domain_rows = [self._dataset.get_rows("train", domain) for domain in self._rows_by_domain]
        domain_shapes = [
            self._load_shapes(subsample_rows(rows, _MAX_ANATOMY_TEETH))
            for rows in domain_rows
            if len(rows) > 1
        ]
        if not domain_shapes:
            return self._load_shapes(domain_rows[0][:0])
        shapes = min(domain_shapes, key=lambda shapes: shapes.var(axis=0, ddof=1).sum())
        return _compute_principal_axes(shapes)[: min(_ANATOMY_AXIS_COUNT, len(shapes) - 1)]


class WassersteinShapeGap(ShapeGap):
    """The gap of score version 1, which the sweeps that earlier releases started still use."""

    def measure_gap_mm(self, displacements: FloatArray, source: str, target: str) -> float:
        """Return the 2-Wasserstein distances along each axis and the residual, in quadrature."""
        mean, axes = self._shapes[target].mean(axis=0), self._axes
        translated = self._shapes[source] + displacements - mean
        differences = np.quantile(translated @ axes.T, _QUANTILE_LEVELS, axis=0)
        differences -= np.quantile((self._shapes[target] - mean) @ axes.T, _QUANTILE_LEVELS, axis=0)
        residuals = translated - translated @ axes.T @ axes
        return float(np.hypot(compute_rms_norm(differences), compute_rms_norm(residuals)))

    @cached_property
    def _axes(self) -> FloatArray:
        return _compute_principal_axes(np.concatenate(list(self._shapes.values())))


def compute_rms_norm(vectors: FloatArray) -> float:
    """Return the root mean square of the norms of the rows of `vectors`."""
    return float(np.sqrt((vectors**2).sum(axis=1).mean()))


def subsample_rows(rows: IndexArray, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced `rows`."""
    return rows[np.linspace(0, len(rows) - 1, min(max_count, len(rows))).astype(int)]


def _compute_principal_axes(shapes: FloatArray) -> FloatArray:
    return np.linalg.svd(shapes - shapes.mean(axis=0), full_matrices=False)[2]


def _measure_distance_mm(translated: FloatArray, source: FloatArray, target: FloatArray) -> float:
    """Return the errors of each cell's mean and standard deviation, summed in quadrature."""
    deviations = (shapes.std(axis=0) for shapes in (translated, source, target))
    mean_errors = translated.mean(axis=0) - target.mean(axis=0)
    return float(np.linalg.norm(np.r_[mean_errors, _compute_spread_errors(*deviations)]))


def _compute_spread_errors[Spread: (FloatArray, np.floating)](
    translated: Spread, source: Spread, target: Spread
) -> Spread:
    """Return the error of the standard deviations or variances `translated`.

    Where `target` exceeds `source`, the variation that a tooth does not predict is absent from the
    best single outcome. Any value between the two is then correct.
    """
    return translated - np.clip(translated, np.minimum(source, target), target)

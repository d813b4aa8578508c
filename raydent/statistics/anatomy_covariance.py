"""Estimate the covariance of crown shape between people, from as few as a dozen of them.

A field is one displacement along the normal, in mm, for each cell of the template's region. The
statistics use its means over blocks of 2 x 2 cells, about 0.5 mm apart.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.spatial.distance import cdist

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray
from raydent.teeth.template import Template

_FOLD_COUNT = 5
_SHRINKAGE_CANDIDATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)
_NOISE_FLOOR_MM = 0.002


class BlockGrid:
    """The blocks of `template`'s region, with the operators between them and its cells."""

    def __init__(self, template: Template) -> None:
        self.template, self.region = template, template.region_mask
        rows, columns = np.nonzero(self.region)
        _, blocks, counts = np.unique(
            rows // 2 * len(self.region) + columns // 2, return_inverse=True, return_counts=True
        )
        # (cells, blocks): `fields @ pooling` holds the block means.
        self.pooling = sparse.csr_array((1 / counts[blocks], (np.arange(len(rows)), blocks)))
        self.cell_points = template.points[self.region]
        self.points = self.cell_points.T @ self.pooling
        self.distances_mm = cdist(self.points.T, self.points.T)
        self.twist_basis = template.twist_jacobian[self.region].T @ self.pooling

    @cached_property
    def modes(self) -> FloatArray:
        """(blocks, blocks): an orthonormal basis whose columns go from smooth to rough."""
        return linalg.eigh(np.exp(-self.distances_mm / 3))[1][:, ::-1].copy()

    @cached_property
    def interpolation(self) -> FloatArray:
        """(blocks, cells): `block_values @ interpolation` is a smooth field with those means."""
        kernel = compute_matern_kernel(cdist(self.points.T, self.cell_points), 1.0)
        return linalg.solve(kernel @ self.pooling, kernel)

    def smooth_blocks(self, values: FloatArray, length_mm: float) -> FloatArray:
        """Return the Gaussian-weighted local means of the block `values`."""
        weights = np.exp(-((self.distances_mm / length_mm) ** 2) / 2)
        return values @ (weights / weights.sum(axis=0))


def compute_matern_kernel(distances_mm: FloatArray, length_mm: float) -> FloatArray:
    """Return the Matern 3/2 correlation at `distances_mm`."""
    scaled = np.sqrt(3) * distances_mm / length_mm
    return (1 + scaled) * np.exp(-scaled)


def cross_validate_projections(
    fit_projections: Callable[[BoolArray], FloatArray], residuals: FloatArray, patients: IndexArray
) -> FloatArray:
    """Project each row of `residuals` with `fit_projections` of a mask that omits its patient."""
    folds = _assign_folds(patients)
    scores = [
        residuals[folds == fold] @ fit_projections(folds != fold) for fold in np.unique(folds)
    ]
    return np.concatenate(scores)[folds.argsort(kind="stable").argsort()]


def _assign_folds(patients: IndexArray) -> IndexArray:
    return np.unique(patients, return_inverse=True)[1] % _FOLD_COUNT


class AnatomyCovariance:
    """The sample covariance of `residuals` (teeth, blocks), shrunk toward a stationary model.

    The weight of that model maximizes the likelihood of held-out `patients`.
    """

    def __init__(self, grid: BlockGrid, residuals: FloatArray, patients: IndexArray) -> None:
        variances = ((residuals @ grid.modes) ** 2).mean(axis=0) + _NOISE_FLOOR_MM**2
        deviations = np.exp(ndimage.gaussian_filter1d(np.log(variances), 3) / 2)
        self._grid, self._coloring = grid, (grid.modes * deviations).T
        # (blocks, blocks): under the stationary model, `residuals @ whitening` is white.
        self.whitening = grid.modes / deviations
        self._whitened = residuals @ self.whitening
        self._shrinkage = self._select_shrinkage(_assign_folds(patients) % 2 == 0)

    def compute_matrix(self, row_mask: BoolArray | None = None) -> FloatArray:
        """Return the covariance from the rows in `row_mask`, with a free rigid motion added."""
        rows = self._whitened if row_mask is None else self._whitened[row_mask]
        whitened = (1 - self._shrinkage) * rows.T @ rows / max(len(rows), 1)
        whitened += self._shrinkage * np.eye(len(whitened))
        twists = self._grid.twist_basis
        return self._coloring.T @ whitened @ self._coloring + 100 * twists.T @ twists

    def _select_shrinkage(self, is_fitted: BoolArray) -> float:
        fitted, held_out = self._whitened[is_fitted], self._whitened[~is_fitted]
        if not len(held_out):
            return 1.0
        variances, axes = linalg.eigh(fitted.T @ fitted / len(fitted))
        held_out_variances = ((held_out @ axes) ** 2).mean(axis=0)

        def compute_nll(shrinkage: float) -> float:
            shrunk = (1 - shrinkage) * variances.clip(0) + shrinkage
            return float((np.log(shrunk) + held_out_variances / shrunk).sum())

        return min(_SHRINKAGE_CANDIDATES, key=compute_nll)

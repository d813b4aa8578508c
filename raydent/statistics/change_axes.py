"""Find the axes along which the spread of crown shape differs between domains.

Fields and blocks are as in `anatomy_covariance`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray
from raydent.statistics.anatomy_covariance import (
    AnatomyCovariance,
    BlockGrid,
    compute_matern_kernel,
    cross_validate_projections,
)

AXIS_COUNT = 32
_PATIENTS_PER_AXIS = 10
# The search starts from the mean change, as if that many teeth had twice the change or none.
_MEAN_CHANGE_PSEUDOCOUNT = 100
_PRIOR_AMPLITUDES = np.geomspace(1e-4, 3, 40)


@dataclass(frozen=True)
class ChangeAxes:
    """Axes in block space, those whose spread differs most first."""

    projections: FloatArray  # (blocks, axes): from a field to its coordinates.
    coordinates: FloatArray  # (teeth, axes), cross-validated.
    tooth_weights: FloatArray  # (axes, teeth): `tooth_weights @ residuals` estimates the axes.
    error_scales: FloatArray  # (axes,): each estimate's error is this times that of the covariance.
    error_covariance: FloatArray


def find_change_axes(
    grid: BlockGrid,
    residuals: FloatArray,
    domains: IndexArray,
    patients: IndexArray,
    changes: FloatArray,
    is_by_age: bool,
) -> ChangeAxes:
    """Compare the youngest or least variable domain with the others, in centered `residuals`.

    A quarter of the axes are those on which it is nevertheless the more variable.
    """
    members = [domains == domain for domain in range(domains.max() + 1)]
    patient_counts = np.array([len(np.unique(patients[rows])) for rows in members])
    spectra = np.array([((residuals[rows] @ grid.modes) ** 2).mean(axis=0) for rows in members])
    is_narrow = members[0 if is_by_age else np.argmin(np.log(spectra + 1e-12).sum(axis=1))]
    count = int(np.clip(patient_counts.min() // _PATIENTS_PER_AXIS, 1, AXIS_COUNT))
    narrow, wide = (
        AnatomyCovariance(grid, residuals[rows], patients[rows]) for rows in (is_narrow, ~is_narrow)
    )

    def fit_projections(row_mask: BoolArray) -> FloatArray:
        wide_samples = np.r_[
            residuals[row_mask & ~is_narrow], _MEAN_CHANGE_PSEUDOCOUNT**0.5 * changes
        ]
        return np.c_[
            _find_excess_projections(narrow, row_mask[is_narrow], wide_samples, count - count // 4),
            _find_excess_projections(
                wide, row_mask[~is_narrow], residuals[row_mask & is_narrow], count // 4
            ),
        ]

    projections = fit_projections(domains >= 0)

    def fit_matching_projections(row_mask: BoolArray) -> FloatArray:
        fitted, samples = fit_projections(row_mask), residuals[row_mask]
        return fitted @ linalg.lstsq(samples @ fitted, samples @ projections)[0]

    # Only held-out coordinates have the variances and covariances that a new tooth's will have.
    held_out = cross_validate_projections(fit_matching_projections, residuals, patients)
    narrow_covariance, wide_covariance = (
        held_out[rows].T @ held_out[rows] / rows.sum() + 1e-6 * np.eye(count)
        for rows in (is_narrow, ~is_narrow)
    )
    ratios, rotation = linalg.eigh(wide_covariance, narrow_covariance)
    rotation = rotation[:, np.argsort(-np.abs(np.log(ratios)), kind="stable")]
    held_out = held_out @ rotation
    # An axis is the excess covariance of the field with its coordinate, over the excess variance.
    contrast = np.where(is_narrow, -1 / is_narrow.sum(), 1 / (~is_narrow).sum())
    excess = contrast @ held_out**2
    return ChangeAxes(
        projections=projections @ rotation,
        coordinates=held_out,
        tooth_weights=(contrast[:, None] * held_out * excess / (excess**2 + 0.01)).T,
        error_scales=np.sqrt((np.abs(contrast) @ held_out**2 + 1e-6) / (excess**2 + 0.01)),
        error_covariance=narrow.compute_matrix() / patient_counts.min(),
    )


def fit_discriminant(
    grid: BlockGrid, residuals: FloatArray, patients: IndexArray, change: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the projection that measures `change` best among `residuals`.

    It maps `change` to 1. Also returns the cross-validated score of each tooth.
    """
    anatomy = AnatomyCovariance(grid, residuals, patients)

    def fit_projection(row_mask: BoolArray | None) -> FloatArray:
        weights = linalg.solve(anatomy.compute_matrix(row_mask), change, assume_a="pos")
        return weights / (weights @ change)

    return fit_projection(None), cross_validate_projections(fit_projection, residuals, patients)


def denoise_axes(
    grid: BlockGrid, noisy_axes: ChangeAxes, residuals: FloatArray, magnitudes: FloatArray
) -> FloatArray:
    """Return the posterior means of `noisy_axes`, with their rigid motion restored.

    Under the prior, an axis is smooth, and is zero where the mean change's `magnitudes` are. Its
    amplitude maximizes the marginal likelihood.
    """
    products = np.outer(magnitudes, magnitudes)
    prior = np.sqrt(products) * compute_matern_kernel(grid.distances_mm, 1.0) + 10 * products
    ratios, analysis = linalg.eigh(
        prior, noisy_axes.error_covariance + 0.002**2 * np.eye(len(prior))
    )
    scores = noisy_axes.tooth_weights @ residuals @ analysis / noisy_axes.error_scales[:, None]
    variances = 1 + np.outer(_PRIOR_AMPLITUDES**2, ratios.clip(0))
    best = (np.log(variances).sum(axis=1) + scores**2 @ (1 / variances).T).argmin(axis=1)
    gains = noisy_axes.error_scales * _PRIOR_AMPLITUDES[best] ** 2
    return gains[:, None] * (scores / variances[best]) @ analysis.T @ prior


def _find_excess_projections(
    anatomy: AnatomyCovariance, row_mask: BoolArray, samples: FloatArray, count: int
) -> FloatArray:
    """Return the `count` projections on which `samples` exceed `anatomy`'s rows by the most."""
    size = samples.shape[1]
    if count == 0:
        return np.empty((size, 0))
    _, vectors = linalg.eigh(
        samples.T @ samples,
        anatomy.compute_matrix(row_mask),
        subset_by_index=(size - count, size - 1),
    )
    return vectors[:, ::-1]


def shrink_deviations(variances: FloatArray, patient_counts: IndexArray) -> FloatArray:
    """Return the deviations of `variances` (domains, axes), equal where chance explains them."""
    log_deviations = np.log(variances.clip(1e-6)) / 2
    centered = log_deviations - log_deviations.mean(axis=0)
    # The extreme log ratio of two sample deviations over k axes is about sqrt(2 k / n).
    chance_range = np.sqrt(2 * variances.shape[1] * (1 / patient_counts).mean())
    gains = (1 - (chance_range / np.ptp(centered, axis=0).clip(1e-9)) ** 2).clip(0)
    return np.exp(log_deviations - centered * (1 - gains))

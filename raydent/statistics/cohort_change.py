"""Fit what differs between the domains of a cohort: the mean, and the spread along a few axes.

Nothing here assumes where a change falls. Fields are as in `anatomy_covariance`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from raydent.geometry.surface import FloatArray, IndexArray
from raydent.statistics import change_axes, mean_change
from raydent.statistics.anatomy_covariance import (
    AnatomyCovariance,
    BlockGrid,
    compute_matern_kernel,
)
from raydent.statistics.anatomy_regression import ANATOMY_SIZE, regress_on_anatomy
from raydent.statistics.change_axes import AXIS_COUNT
from raydent.teeth.shape_priors import compute_pose_response
from raydent.teeth.template import Template, apply_smoothstep

_SUPPORT_RANGE = (0.01, 0.04)  # Of the largest mean change: from unchanged to changed cells.
_MISMATCH_QUANTILE = 0.995  # Of a domain's own teeth, which pass the source check.
_MIN_MISMATCH_SCORE = 0.5  # Of the way from a domain's mean to the other's.
_MIN_RELATIVE_ERROR = 0.05  # The dead zone omits a faint margin of about this part of a change.


@dataclass(frozen=True)
class CohortChange:
    """One Gaussian per domain, which differ only in their means and along `axes`.

    Means and axes are registered, as the teeth are. Axes that the cohort is too small for are zero.
    """

    means: FloatArray  # (domains, cells), relative to the mean of the domains.
    axes: FloatArray  # (AXIS_COUNT, cells), those whose spread differs most first.
    projections: FloatArray  # (AXIS_COUNT, cells): from a field to its coordinates on `axes`.
    anatomy_projections: FloatArray  # (ANATOMY_SIZE, cells): to scores that no change affects.
    slopes: FloatArray  # (domains, ANATOMY_SIZE, AXIS_COUNT): from those to expected coordinates.
    deviations: FloatArray  # (domains, AXIS_COUNT), of the coordinates about their expectation.
    # (cells, 6): from a registered change to the twist that registration removed from it.
    twist_operator: FloatArray
    support: FloatArray  # (cells,): 1 where the domains differ, and 0 where they do not.
    # (domains, cells): a tooth of two domains belongs to the other one if its offset from the mean
    # has a product above 1 with this. Zero for more domains.
    mismatch_projections: FloatArray
    # The uncertainty of a tooth's change that `deviations` omit, as a fraction of the mean change.
    relative_error: float


def fit_cohort_change(
    template: Template,
    fields: FloatArray,
    domains: IndexArray,
    patients: IndexArray,
    times: FloatArray | None,
) -> CohortChange:
    """Fit `fields` (teeth, cells), given each tooth's domain and patient index.

    `times` holds each domain's age, or any increasing number; None if the domains are not ages.
    """
    grid, patients = BlockGrid(template), np.unique(patients, return_inverse=True)[1]
    memberships = np.eye(domains.max() + 1)[domains].T
    mean_weights = memberships / memberships.sum(axis=1, keepdims=True)
    patient_counts = np.array([len(np.unique(patients[row > 0])) for row in memberships])
    fields = fields - (mean_weights @ fields).mean(axis=0)
    sample_means = mean_weights @ fields
    residuals = fields - sample_means[domains]
    block_residuals = residuals @ grid.pooling

    loadings, contrasts = _build_contrasts(mean_weights, times)
    anatomy = AnatomyCovariance(grid, block_residuals, patients)
    changes = np.stack(
        [
            _estimate_change(grid, anatomy, fields @ grid.pooling, contrast, patients, times)
            for contrast in contrasts
        ]
    )
    if not changes.any():
        return _create_zero_change(*sample_means.shape)
    magnitudes = np.linalg.norm(changes, axis=0) / np.linalg.norm(changes, axis=0).max()
    low, high = _SUPPORT_RANGE
    extent = grid.smooth_blocks(magnitudes, 0.6) @ grid.interpolation
    support = apply_smoothstep((extent - low) / (high - low))

    noisy_axes = change_axes.find_change_axes(
        grid, block_residuals, domains, patients, changes, times is not None
    )
    axes = change_axes.denoise_axes(grid, noisy_axes, block_residuals, magnitudes)
    means = loadings @ changes
    regression = regress_on_anatomy(
        grid, noisy_axes, axes, magnitudes, block_residuals, domains, patients
    )
    deviations = change_axes.shrink_deviations(regression.residual_variances, patient_counts)
    if len(means) > len(changes) + 1:  # Age bins may depart from the linear trend.
        departures = (sample_means @ grid.pooling - means) @ noisy_axes.projections
        noise = (deviations**2 / patient_counts[:, None]).mean(axis=0)
        means += _shrink_departures(departures, noise, loadings) @ axes

    def convert_to_cells(blocks: FloatArray, samples: FloatArray) -> FloatArray:
        """Add the `samples`' detail that is finer than the blocks, and register the result."""
        jacobian, pose_fit = compute_pose_response(template)
        detail = samples - samples @ grid.pooling @ grid.interpolation
        values = blocks @ grid.interpolation + support * detail
        return values - values @ pose_fit.T @ jacobian.T

    mismatch_projections, relative_error = _fit_discriminants(
        grid, block_residuals, domains, patients, means, patient_counts
    )
    padding = ((0, AXIS_COUNT - len(axes)), (0, 0))
    return CohortChange(
        means=convert_to_cells(means, sample_means),
        axes=np.pad(convert_to_cells(axes, noisy_axes.tooth_weights @ residuals), padding),
        projections=np.pad((grid.pooling @ noisy_axes.projections).T, padding),
        deviations=np.pad(deviations.T, padding, constant_values=1).T,
        anatomy_projections=(grid.pooling @ regression.projections).T,
        slopes=np.pad(regression.slopes, ((0, 0), (0, 0), padding[0])),
        twist_operator=_build_twist_operator(grid, changes / np.abs(changes).max()),
        support=support,
        mismatch_projections=mismatch_projections,
        relative_error=relative_error,
    )


def _create_zero_change(domain_count: int, cell_count: int) -> CohortChange:
    return CohortChange(
        means=np.zeros((domain_count, cell_count)),
        axes=np.zeros((AXIS_COUNT, cell_count)),
        projections=np.zeros((AXIS_COUNT, cell_count)),
        deviations=np.ones((domain_count, AXIS_COUNT)),
        anatomy_projections=np.zeros((ANATOMY_SIZE, cell_count)),
        slopes=np.zeros((domain_count, ANATOMY_SIZE, AXIS_COUNT)),
        twist_operator=np.zeros((cell_count, 6)),
        support=np.zeros(cell_count),
        mismatch_projections=np.zeros((domain_count, cell_count)),
        relative_error=0.0,
    )


def _build_contrasts(
    mean_weights: FloatArray, times: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return each domain's loading on each change, and the teeth's weights in its estimate.

    Ages have one change, the linear trend. Otherwise each domain is compared with the largest.
    """
    if times is None:
        reference = np.count_nonzero(mean_weights, axis=1).argmax()
        loadings = np.delete(np.eye(len(mean_weights)), reference, axis=1)
        return loadings - loadings.mean(axis=0), loadings.T @ mean_weights - mean_weights[reference]
    loadings = (times - times.mean()) / np.ptp(times)
    return loadings[:, None], (loadings / (loadings @ loadings) @ mean_weights)[None]


def _estimate_change(
    grid: BlockGrid,
    anatomy: AnatomyCovariance,
    blocks: FloatArray,
    contrast: FloatArray,
    patients: IndexArray,
    times: FloatArray | None,
) -> FloatArray:
    is_compared = contrast != 0
    centered = blocks[is_compared] - np.abs(contrast) @ blocks / np.abs(contrast).sum()
    support = mean_change.compute_support(
        centered @ anatomy.whitening,
        contrast[is_compared],
        np.unique(patients[is_compared], return_inverse=True)[1],
    )
    if support == 0:
        return np.zeros(blocks.shape[1])
    # One patient's teeth count as one, unless they are on opposite sides of the contrast.
    error_factor = np.maximum((np.bincount(patients, contrast) ** 2).sum(), contrast @ contrast)
    return support * mean_change.estimate_mean_change(
        grid, contrast @ blocks, error_factor * anatomy.compute_matrix(), times is not None
    )


def _shrink_departures(
    departures: FloatArray, noise: FloatArray, loadings: FloatArray
) -> FloatArray:
    """Return the nonlinear part of `departures` (bins, axes), less its variance `noise`."""
    trend = np.c_[np.ones(len(loadings)), loadings]
    departures = departures - trend @ linalg.lstsq(trend, departures)[0]
    return departures * (1 - 2 * noise / (departures**2).mean(axis=0).clip(1e-12)).clip(0)


def _fit_discriminants(
    grid: BlockGrid,
    residuals: FloatArray,
    domains: IndexArray,
    patients: IndexArray,
    means: FloatArray,
    patient_counts: IndexArray,
) -> tuple[FloatArray, float]:
    """Return `CohortChange.mismatch_projections` and `relative_error`."""
    projections, variances = np.zeros_like(means), []
    farthest = np.linalg.norm(means - means[0], axis=1).argmax()
    change = means[farthest] - means[0]
    # One domain's own discriminant would scatter the other's teeth, so the check pools them.
    projection, pooled_scores = change_axes.fit_discriminant(grid, residuals, patients, change)
    for source, sign in (0, 1), (farthest, -1):
        rows = domains == source
        scores = sign * pooled_scores[rows]
        # Wear rates are skewed, so only the spread toward the other domain counts.
        spread = np.sqrt(2 * ((scores - np.median(scores)).clip(0) ** 2).mean())
        # A prediction limit: half of the patients estimate that spread, and all of them the mean.
        count = patient_counts[source]
        spread *= special.stdtrit(count / 2, _MISMATCH_QUANTILE) * np.sqrt(1 + 2 / count)
        threshold = max(np.median(scores) + spread, _MIN_MISMATCH_SCORE)
        projections[source] = sign * projection / threshold * (len(means) == 2)
        _, own_scores = change_axes.fit_discriminant(grid, residuals[rows], patients[rows], change)
        variances.append(own_scores.var())
    # Twice the standard error of the mean, which is shrunk, and an excess variance of two
    # standard errors, which the axes cannot detect.
    reciprocal = (1 / patient_counts[[0, farthest]]).sum()
    variance = min(variances) * (4 * reciprocal + 2 * np.sqrt(2 * reciprocal))
    return (grid.pooling @ projections.T).T, float(np.sqrt(variance + _MIN_RELATIVE_ERROR**2))


def _build_twist_operator(grid: BlockGrid, changes: FloatArray) -> FloatArray:
    """Register again, on the surface that `changes`, at most 1, leave unchanged (eq. 6).

    A tooth's change is a mean change times a smooth factor, which is not mistaken for motion.
    """
    if len(grid.template.frames):  # The scans were not registered.
        return np.zeros((grid.pooling.shape[0], 6))
    roughness = compute_matern_kernel(grid.distances_mm, 2.0) + np.eye(changes.shape[1])
    covariance = changes.T @ changes * (1 + 0.3**2 * roughness) + 0.02**2 * roughness
    weighted = linalg.solve(covariance, grid.twist_basis.T, assume_a="pos")
    return -(grid.pooling @ weighted @ linalg.inv(grid.twist_basis @ weighted))

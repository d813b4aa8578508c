"""Fit one Gaussian per domain to latents, on shared axes, with shrinkage for small cohorts.

A full covariance per domain would mostly be sampling error. The domains therefore share their
variance except along a few axes, where each difference is cross-validated by patient.

Latents here have the metric of the surface: a distance of 1 is a displacement of 1 mm RMS.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from raydent.geometry.surface import FloatArray, IndexArray

_FOLD_COUNT = 5
# Standard deviations are at least _MIN_DEVIATION_MM, and _SMALL_COHORT_MM / sqrt(patient count).
_MIN_DEVIATION_MM = 0.004
_SMALL_COHORT_MM = 0.12
# A young tooth's slight wear is a weak predictor of its later wear, so scaling is capped.
_MAX_SCALE_RATIO = 6.0


@dataclass(frozen=True)
class DomainGaussians:
    """One Gaussian per domain. All have a diagonal covariance in the basis `axes`."""

    axes: FloatArray  # (D, D), one axis per row; those along which domains differ come first.
    means: FloatArray  # (domains, D), in latent coordinates.
    standard_deviations: FloatArray  # (domains, D), along the axes.


@dataclass(frozen=True)
class WearPrior:
    """Covariances, in latent space, of the true change between domains and of unseen anatomy."""

    change_covariance: FloatArray
    anatomy_covariance: FloatArray


def fit_gaussians(
    latents: FloatArray,
    domains: IndexArray,
    patients: IndexArray,
    rank: int,
    prior: WearPrior | None = None,
) -> DomainGaussians:
    """Fit Gaussians to `latents` (N, D) whose variances differ on at most `rank` axes.

    `domains` and `patients` hold one index per row. With a `prior`, domain 0 is unworn, and each
    other domain is domain 0 plus a change.
    """
    groups = [domains == domain for domain in range(domains.max() + 1)]
    patient_counts = np.array([len(np.unique(patients[group])) for group in groups])
    variance_floor = _MIN_DEVIATION_MM**2 + _SMALL_COHORT_MM**2 / patient_counts.min()
    means = sample_means = np.stack([latents[group].mean(axis=0) for group in groups])
    centered = latents - means[domains]
    pooled = centered.T @ centered / len(latents)
    rank = min(rank, latents.shape[1])

    wiener_gain = None
    if prior:
        # The Wiener filter removes sampling error from the means (docs/vfnet.md, eq. 2).
        error_covariance = (1 / patient_counts[0] + 1 / patient_counts[1:].mean()) * (
            pooled + prior.anatomy_covariance
        )
        wiener_gain = linalg.solve(
            prior.change_covariance + error_covariance, prior.change_covariance, assume_a="pos"
        )
        grand_mean = means.mean(axis=0)
        means = grand_mean + (means - grand_mean) @ wiener_gain

    def fit_projections(row_mask: np.ndarray) -> FloatArray:
        samples = [centered[row_mask & group] for group in groups]
        covariances = [
            s.T @ s / max(len(s), 1) + variance_floor * np.eye(len(pooled)) for s in samples
        ]
        return _find_differing_axes(covariances, rank, wiener_gain)

    # Held-out deviations are in units of the first domain's, so they are comparable across folds.
    folds = np.unique(patients, return_inverse=True)[1] % _FOLD_COUNT
    held_out_scores = np.empty((len(latents), rank))
    for fold in range(_FOLD_COUNT):
        held_out_scores[folds == fold] = centered[folds == fold] @ fit_projections(folds != fold)
    projections = fit_projections(folds >= 0)
    reference_covariance = (
        centered[groups[0]].T @ centered[groups[0]] / groups[0].sum() if prior else pooled
    )
    reference_covariance = reference_covariance + variance_floor * np.eye(len(reference_covariance))
    leading_axes = linalg.solve(
        projections.T @ reference_covariance @ projections, projections.T @ reference_covariance
    )
    lengths = np.linalg.norm(leading_axes, axis=1)

    # The floor represents the variance that a small cohort does not sample.
    projected_floor = variance_floor * (projections**2).sum(axis=0)
    log_deviations = (
        np.log(
            np.stack(
                [(held_out_scores[group] ** 2).mean(axis=0) + projected_floor for group in groups]
            )
        )
        / 2
    )
    log_ratios = log_deviations - log_deviations.mean(axis=0)
    log_ratios *= (1 - (1 / patient_counts).mean() / (log_ratios**2).mean(axis=0).clip(1e-12)).clip(
        0
    )
    # Scaling would magnify any offset between a domain's filtered mean and its teeth, so the
    # scaled axes use the sample means.
    means = means + ((sample_means - means) @ projections * log_ratios.any(axis=0)) @ leading_axes
    log_deviations = log_deviations.mean(axis=0) + log_ratios
    differing_deviations = (
        np.exp(np.maximum(log_deviations, log_deviations.max(axis=0) - np.log(_MAX_SCALE_RATIO)))
        * lengths
    )

    null_basis = linalg.null_space(projections.T)
    remainder = (centered - centered @ projections @ leading_axes) @ null_basis
    variances, eigenvectors = np.linalg.eigh(remainder.T @ remainder / len(latents))
    shared_deviations = np.sqrt(variances[::-1].clip(0) + variance_floor)
    return DomainGaussians(
        axes=np.r_[leading_axes / lengths[:, None], (null_basis @ eigenvectors[:, ::-1]).T],
        means=means,
        standard_deviations=np.c_[
            differing_deviations, np.tile(shared_deviations, (len(groups), 1))
        ],
    )


def _find_differing_axes(
    covariances: list[FloatArray], rank: int, wiener_gain: FloatArray | None
) -> FloatArray:
    """Return (D, rank) projections onto the axes whose variance differs most between domains."""
    if wiener_gain is None:
        pooled = np.mean(covariances, axis=0)
        differences = [(c - pooled) @ linalg.solve(pooled, c - pooled) for c in covariances]
        return linalg.eigh(np.sum(differences, axis=0), pooled)[1][:, ::-1][:, :rank]
    unworn, worn = covariances[0], np.mean(covariances[1:], axis=0)
    wear_axes = unworn @ linalg.eigh(worn, unworn)[1][:, ::-1][:, :rank]
    # Only the component of each axis that passes the wear filter may be scaled.
    projections = linalg.solve(unworn, linalg.qr(wiener_gain.T @ wear_axes, mode="economic")[0])
    eigenvectors = linalg.eigh(
        projections.T @ worn @ projections, projections.T @ unworn @ projections
    )[1]
    return projections @ eigenvectors[:, ::-1]

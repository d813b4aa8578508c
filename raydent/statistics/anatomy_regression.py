"""Predict the part of a tooth's change that follows from its anatomy, as a facet follows its cusp.

Fields and blocks are as in `anatomy_covariance`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray
from raydent.statistics.anatomy_covariance import BlockGrid, cross_validate_projections
from raydent.statistics.change_axes import ChangeAxes

ANATOMY_SIZE = 48
_PATIENTS_PER_SCORE = 6
_CHANGED_MAGNITUDE = 0.1  # Of the largest mean change: a block with this much has half the weight.


@dataclass(frozen=True)
class AnatomyRegression:
    """Each domain's regression of the coordinates on the change axes on the scores of anatomy."""

    projections: FloatArray  # (blocks, ANATOMY_SIZE). Those that the cohort is too small for are 0.
    slopes: FloatArray  # (domains, ANATOMY_SIZE, axes)
    residual_variances: FloatArray  # (domains, axes), cross-validated.


def regress_on_anatomy(
    grid: BlockGrid,
    noisy_axes: ChangeAxes,
    axes: FloatArray,
    magnitudes: FloatArray,
    residuals: FloatArray,
    domains: IndexArray,
    patients: IndexArray,
) -> AnatomyRegression:
    """The scores are principal components of `residuals`, less their change along `axes`.

    They omit blocks with large `magnitudes`, where wear itself would pass for anatomy.
    """
    members = [domains == domain for domain in range(domains.max() + 1)]
    patient_count = min(len(np.unique(patients[rows])) for rows in members)
    count = min(patient_count // _PATIENTS_PER_SCORE, ANATOMY_SIZE)
    identity = np.eye(residuals.shape[1])
    weights = np.diag(1 / (1 + (magnitudes / _CHANGED_MAGNITUDE) ** 2))
    twists = grid.twist_basis @ weights
    to_anatomy = weights @ (identity - linalg.pinv(twists) @ twists)  # Also removes rigid motion.
    anatomy = (residuals - noisy_axes.coordinates @ axes) @ to_anatomy
    variances, vectors = linalg.eigh(anatomy.T @ anatomy / len(anatomy))
    components = (vectors / np.sqrt(variances.clip(1e-8)))[:, ::-1][:, :count]
    components = np.pad(components, ((0, 0), (0, ANATOMY_SIZE - count)))
    slopes, residual_variances = zip(
        *(
            _fit_shrunk_slopes(
                anatomy[rows] @ components, noisy_axes.coordinates[rows], patients[rows]
            )
            for rows in members
        ),
        strict=True,
    )
    return AnatomyRegression(
        projections=(identity - noisy_axes.projections @ axes) @ to_anatomy @ components,
        slopes=np.stack(slopes),
        residual_variances=np.stack(residual_variances),
    )


def _fit_shrunk_slopes(
    scores: FloatArray, coordinates: FloatArray, patients: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the slopes, scaled by what held-out patients confirm, and the residual variances."""
    fit_slopes = partial(_fit_ridge_slopes, scores, coordinates)
    predictions = cross_validate_projections(fit_slopes, scores, patients)
    norms = np.linalg.norm(predictions, axis=0).clip(1e-9)
    # Less one standard error, so that a chance correlation gives no slope.
    gains = ((predictions * coordinates).sum(axis=0) / norms - coordinates.std(axis=0)) / norms
    gains = gains.clip(0, 1)
    return gains * fit_slopes(patients >= 0), ((coordinates - gains * predictions) ** 2).mean(
        axis=0
    )


def _fit_ridge_slopes(
    scores: FloatArray, coordinates: FloatArray, row_mask: BoolArray
) -> FloatArray:
    gram = scores[row_mask].T @ scores[row_mask] + 5 * np.eye(ANATOMY_SIZE)
    return linalg.solve(gram, scores[row_mask].T @ coordinates[row_mask], assume_a="pos")

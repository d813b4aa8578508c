"""Recover the mean change between cohorts from its registered, noisy difference.

Registration hides a rigid motion, and anatomy adds sampling error. Both are separated from the
change by one assumption: much of the crown does not change, and aging mostly removes material.
"""

import numpy as np
from scipy import linalg, sparse, special

from raydent.geometry.surface import FloatArray, IndexArray
from raydent.statistics.anatomy_covariance import BlockGrid, compute_matern_kernel
from raydent.teeth.template import apply_smoothstep

# A change is zero below the first z-score, and unshrunk above the second.
_SUPPORT_Z_SCORES = (3.0, 4.0)
_FLIP_COUNT = 2000
_TESTED_MODE_COUNTS = (30, 120, 480)
# The prior and its dead zone are in units of the largest registered difference.
_PRIOR_DEVIATION, _PRIOR_LENGTH_MM = 0.5, 1.8
_DEAD_ZONE_HALF_WIDTH = 0.3
_AGED_GAIN_THRESHOLD = 3.0  # A gain with age needs ten times the evidence of a loss.
_DEAD_ZONE_SLOPE = 0.003  # Lets strong evidence move a block out of the dead zone.
# In nats, per value that the data determine. A higher cost mistakes a broad, shallow loss for
# motion; a lower one mistakes sampling error for loss.
_CHANGED_BLOCK_COST = 0.12
_MODEL_ERROR_MM = 0.004  # Registration is linear only to about this accuracy.
_ITERATION_COUNT, _STEP_FRACTION = 30, 0.6


def compute_support(whitened: FloatArray, contrast: FloatArray, patients: IndexArray) -> float:
    """Return from 0 to 1 how firmly the data reject that `contrast @ whitened` is noise.

    This is Chen and Qin's two-sample test (arXiv:1002.4547), with patients as the units. Its
    null distribution is a chi-squared one with the moments of random sign flips.
    """
    terms = sparse.csr_array((contrast, (patients, np.arange(len(patients))))) @ whitened
    # Centering on the cohort's own mean removed one patient's share of the variance.
    correction, z_scores = len(terms) / max(len(terms) - 1, 1), []
    flipped = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIP_COUNT, len(terms))) @ terms
    for mode_count in _TESTED_MODE_COUNTS:
        leading = terms[:, :mode_count]
        statistic = (leading.sum(axis=0) ** 2).sum() - correction * (leading**2).sum()
        null = (flipped[:, :mode_count] ** 2).sum(axis=1)
        deviation = max(null.std(), 1e-12)
        # Where one factor dominates the anatomy, the null distribution is far from normal.
        degrees = 8 / max((((null - null.mean()) / deviation) ** 3).mean(), 0.05) ** 2
        chi_squared = max(degrees + statistic / deviation * np.sqrt(2 * degrees), 0)
        z_scores.append(-special.ndtri(special.chdtrc(degrees, chi_squared)))
    low, high = _SUPPORT_Z_SCORES
    return float(apply_smoothstep(np.array((max(z_scores) - low) / (high - low))))


def estimate_mean_change(
    grid: BlockGrid, difference: FloatArray, error_covariance: FloatArray, is_by_age: bool
) -> FloatArray:
    """Return the most probable change of each block, in mm (docs/method.md, eq. 2).

    The change is a Gaussian process passed through a dead zone, and each changed block has a cost.
    `error_covariance` is that of `difference`, and must leave the rigid motion free.
    """
    scale_mm = max(np.abs(grid.smooth_blocks(difference, 0.5)).max(), 1e-6)
    identity, features = np.eye(len(difference)), _compute_geometry_features(grid)
    prior = compute_matern_kernel(grid.distances_mm, _PRIOR_LENGTH_MM) + 1e-5 * identity
    prior = _PRIOR_DEVIATION**2 * (prior + features.T @ features / len(features) + 1)
    noise = (error_covariance + _MODEL_ERROR_MM**2 * identity) / scale_mm**2
    precision, prior_precision = (linalg.inv(matrix, assume_a="pos") for matrix in (noise, prior))
    evidence = precision @ difference / scale_mm
    determined_count = np.trace(linalg.solve(prior + noise, prior, assume_a="pos"))
    block_cost = _CHANGED_BLOCK_COST * determined_count / len(prior)

    # Gauss-Newton. The dead zone and the cost start smooth, which avoids poor local minima.
    process = np.zeros(len(difference))
    for progress in np.linspace(0, 1.25, _ITERATION_COUNT).clip(max=1):
        sharpness, cost_width = 1.5 * 8**progress, 0.06 / 3**progress
        change, slope = _apply_dead_zone(process, sharpness, is_by_age)
        cost_curvature = 2 * block_cost * cost_width**2 / (change**2 + cost_width**2) ** 2
        penalized = precision + np.diag(cost_curvature)
        process += _STEP_FRACTION * linalg.cho_solve(
            linalg.cho_factor(penalized * np.outer(slope, slope) + prior_precision),
            slope * (evidence - penalized @ change) - prior_precision @ process,
        )
    return scale_mm * _apply_dead_zone(process, sharpness, is_by_age)[0]


def _apply_dead_zone(
    process: FloatArray, sharpness: float, is_by_age: bool
) -> tuple[FloatArray, FloatArray]:
    """Return a smooth soft threshold of `process`, and its derivative."""
    gain = sharpness * (process - (_AGED_GAIN_THRESHOLD if is_by_age else _DEAD_ZONE_HALF_WIDTH))
    loss = sharpness * (-process - _DEAD_ZONE_HALF_WIDTH)
    return (
        (np.logaddexp(0, gain) - np.logaddexp(0, loss)) / sharpness + _DEAD_ZONE_SLOPE * process,
        special.expit(gain) + special.expit(loss) + _DEAD_ZONE_SLOPE,
    )


def _compute_geometry_features(grid: BlockGrid) -> FloatArray:
    """Return each block's position, normal and convexity, standardized: (features, blocks).

    A change may depend on any of them with either sign, so they say nothing of where it falls.
    """
    normals = grid.template.normals[grid.region].T @ grid.pooling
    convexities = [
        ((grid.points - grid.smooth_blocks(grid.points, length_mm)) * normals).sum(axis=0)
        for length_mm in (0.8, 2.0)
    ]
    features = np.vstack([grid.points, normals, *convexities])
    return (features - features.mean(axis=1, keepdims=True)) / features.std(axis=1, keepdims=True)

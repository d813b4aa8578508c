"""Priors on the variation of crown shape, over the cells of the template's region.

A field is one displacement along the normal, in mm, for each such cell.
"""

from functools import lru_cache

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.template import Template


def compute_smooth_covariance(template: Template, length_mm: float) -> FloatArray:
    """Return the unit-variance squared-exponential covariance with length scale `length_mm`."""
    points = template.points[template.region_mask]
    squared_norms = (points**2).sum(axis=1)
    return np.exp((points @ points.T - (squared_norms[:, None] + squared_norms) / 2) / length_mm**2)


def compute_wear_covariance(template: Template, unworn: FloatArray) -> FloatArray:
    """Return the covariance of wear: a smooth field, scaled by the exposure of the map `unworn`.

    Unexposed cells keep a small variance, so a large cohort overrides this prior.
    """
    exposure = template.compute_wear_exposure(unworn)[template.region_mask]
    smooth, rough = compute_smooth_covariance(template, 1.5), np.eye(len(exposure))
    modulation = 1 + 0.3**2 * smooth + 0.03**2 * rough
    return np.outer(exposure, exposure) * modulation + 0.01**2 * (smooth + rough)


@lru_cache(maxsize=4)
def compute_pose_response(template: Template) -> tuple[FloatArray, FloatArray]:
    """Return `J` (cells, 6) and `fit` (6, cells): registration subtracts `J @ fit @ field`.

    `fit` is zero if `template` has trusted frames, because scans are then not registered.
    """
    jacobian = template.pose_jacobian[template.region_mask]
    weighted = jacobian.T * template.registration_weights[template.region_mask]
    fit = np.linalg.inv(weighted @ jacobian)[:6] @ weighted
    return jacobian[:, :6], np.zeros_like(fit) if len(template.frames) else fit

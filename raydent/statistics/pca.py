"""Principal component analysis of the training teeth's radial maps."""

import numpy as np
from scipy import linalg, ndimage

from raydent.data.dataset import Dataset
from raydent.geometry.surface import FloatArray
from raydent.teeth import shape_priors

_CHUNK_ROWS = 1024


def fit_radial_pca(
    dataset: Dataset, component_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean map (cells,) in mm, and the analysis and synthesis matrices.

    Analysis (cells, K) maps a centered radial map to unit-variance scores, and synthesis (K, cells)
    maps them back. K is at most `component_count`.
    """
    template, rows = dataset.template, dataset.get_rows("train")
    region = template.region_mask
    ray_cosines, area = template.ray_cosines[region], template.area_mm2[region]
    field_sum, moments = np.zeros(len(area)), np.zeros((len(area), len(area)))
    for start in range(0, len(rows), _CHUNK_ROWS):
        maps = dataset.radii[rows[start : start + _CHUNK_ROWS]]
        fields = (maps[:, region] - template.radii[region]) * ray_cosines
        field_sum += fields.sum(axis=0)
        moments += fields.T @ fields
    mean = field_sum / len(rows)

    # A few dozen teeth span too few shapes, so the smoothness and wear priors count as three more.
    prior_covariance = 0.2**2 * shape_priors.compute_smooth_covariance(template, 1.0)
    prior_covariance += shape_priors.compute_wear_covariance(template, template.radii)
    twist_basis, twist_projection = shape_priors.compute_pose_response(template)
    prior_covariance -= twist_basis @ (twist_projection @ prior_covariance)
    prior_covariance -= (prior_covariance @ twist_projection.T) @ twist_basis.T
    covariance = (moments + 3 * prior_covariance) / len(rows) - np.outer(mean, mean)

    area_weights = np.sqrt(area / area.sum())
    count = min(component_count, len(area))
    variances, axes = linalg.eigh(
        covariance * np.outer(area_weights, area_weights),
        subset_by_index=(len(area) - count, len(area) - 1),
    )
    deviations, axes = np.sqrt(variances[::-1].clip(1e-10)), axes[:, ::-1]

    # Cells outside the region repeat the nearest edge cell, for interpolation near the border.
    nearest_indices = ndimage.distance_transform_edt(
        ~region, return_distances=False, return_indices=True
    )
    cell_indices = (region.cumsum().reshape(region.shape) - 1)[tuple(nearest_indices)].ravel()
    analysis = np.zeros((region.size, count))
    analysis[region.ravel()] = axes / deviations * (area_weights * ray_cosines)[:, None]
    synthesis = (axes * deviations / (area_weights * ray_cosines)[:, None])[cell_indices].T
    return template.radii.ravel() + (mean / ray_cosines)[cell_indices], analysis, synthesis

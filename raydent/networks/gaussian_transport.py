"""The spatial bridge's baseline: a map between the domains' Gaussians, and its range of outcomes.

Fields are flat and in mm. A domain is given as weights on the rows of the tables, so that an age
can lie between two bins. A direction's `weights` are the source's row, then the target's.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from raydent.geometry.radial_map import GRID_SIZE
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.field_gaussians import CELL_COUNT
from raydent.statistics.anatomy_regression import ANATOMY_SIZE
from raydent.statistics.cohort_change import AXIS_COUNT, CohortChange
from raydent.teeth.template import Template

NOISE_SIZE = AXIS_COUNT + 1  # One value per axis, and one for the error of the mean change.
_INTERVAL_Z_SCORE = 1.2816  # The 90th percentile of the standard normal distribution.
# Errors of a predicted volume that the Gaussians omit, calibrated on simulated pairs: these parts
# of the source's excess spread, which a tooth shows only approximately, and of the mean change.
_UNRECOVERED_SPREAD, _UNMODELED_CHANGE = 0.4, 0.09


def _clip_weights(weights: Tensor) -> Tensor:
    """Return `weights` that interpolate but do not extrapolate, as only the means may."""
    clipped = weights.clamp(0, 1)
    return clipped / clipped.sum(dim=-1, keepdim=True)


class GaussianTransport(nn.Module):
    """Holds a `CohortChange` of at most `domain_count` domains."""

    means: Tensor  # (domains, CELL_COUNT)
    axes: Tensor  # (AXIS_COUNT, CELL_COUNT), as is `projections`.
    projections: Tensor
    anatomy_projections: Tensor
    slopes: Tensor
    deviations: Tensor  # (domains, AXIS_COUNT)
    twist_operator: Tensor  # (CELL_COUNT, 6), as is `twist_basis`.
    twist_basis: Tensor
    support: Tensor
    volume_weights: Tensor  # From a registered change to its volume, in cubic mm.
    relative_error: Tensor
    mismatch_projections: Tensor

    def __init__(self, domain_count: int) -> None:
        super().__init__()
        for name, shape in {
            "means": (domain_count, CELL_COUNT),
            "axes": (AXIS_COUNT, CELL_COUNT),
            "projections": (AXIS_COUNT, CELL_COUNT),
            "anatomy_projections": (ANATOMY_SIZE, CELL_COUNT),
            "slopes": (domain_count, ANATOMY_SIZE, AXIS_COUNT),
            "twist_operator": (CELL_COUNT, 6),
            "twist_basis": (CELL_COUNT, 6),
            "support": (CELL_COUNT,),
            "volume_weights": (CELL_COUNT,),
            "relative_error": (),
            "mismatch_projections": (domain_count, CELL_COUNT),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("deviations", torch.ones(domain_count, AXIS_COUNT))

    def load_change(self, change: CohortChange, template: Template, center: FloatArray) -> None:
        """Copy `change`, whose means are relative to the flat field `center`."""
        region, count = template.region_mask, len(change.means)
        nearest = ndimage.distance_transform_edt(~region, return_indices=True)[1]

        def pad_cells(values: FloatArray) -> FloatArray:
            images = np.zeros((*values.shape[:-1], GRID_SIZE, GRID_SIZE))
            images[..., region] = values
            return images.reshape(*values.shape[:-1], CELL_COUNT)

        def extend_cells(values: FloatArray) -> FloatArray:
            images = pad_cells(values).reshape(-1, GRID_SIZE, GRID_SIZE)[:, *nearest]
            smoothed = ndimage.gaussian_filter(images, 1, axes=(1, 2))
            return np.where(region, images, smoothed).reshape(*values.shape[:-1], CELL_COUNT)

        jacobian, areas_mm2 = template.twist_jacobian[region], template.area_mm2[region]
        self.means[:count] = torch.from_numpy(center + extend_cells(change.means))
        self.slopes[:count] = torch.from_numpy(change.slopes)
        self.deviations[:count] = torch.from_numpy(change.deviations)
        self.mismatch_projections[:count] = torch.from_numpy(pad_cells(change.mismatch_projections))
        for name, values in {
            "axes": extend_cells(change.axes),
            "projections": pad_cells(change.projections),
            "anatomy_projections": pad_cells(change.anatomy_projections),
            "twist_operator": pad_cells(change.twist_operator.T).T,
            "twist_basis": extend_cells(jacobian.T).T,
            "support": extend_cells(change.support),
            "volume_weights": pad_cells(areas_mm2 + change.twist_operator @ (areas_mm2 @ jacobian)),
            "relative_error": np.array(change.relative_error),
        }.items():
            self.get_buffer(name).copy_(torch.from_numpy(values))

    def find_mismatches(self, fields: Tensor, source: Tensor) -> Tensor:
        """Return whether each of `fields` lies too far from `source` toward the other domain."""
        return (fields - source @ self.means) @ (source @ self.mismatch_projections) > 1

    def transport_fields(
        self, centered: Tensor, weights: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        """Map fields that are `centered` on the source to fields centered on the target (eq. 5).

        `noise` (teeth, NOISE_SIZE) is standard normal. Without it, the result is the median.
        """
        gains, noise_fields = self._compute_coupling(weights)
        coordinates = centered @ self.projections.T
        source_expected, target_expected = self._predict_coordinates(centered, weights)
        shifts = target_expected + gains * (coordinates - source_expected) - coordinates
        transported = centered + shifts @ self.axes
        return transported if noise is None else transported + noise @ noise_fields

    def compute_matching_shifts(
        self, centered: Tensor, knots: IndexArray, weights: Tensor
    ) -> Tensor:
        """Return the shifts along `axes` that give teeth the distribution at each row of `weights`.

        `knots` holds each tooth's own row of the tables. The result is (rows, teeth, AXIS_COUNT).
        """
        coordinates, scores = centered @ self.projections.T, centered @ self.anatomy_projections.T
        residuals = coordinates - (scores[:, None] @ self.slopes[knots])[:, 0]
        deviations = _clip_weights(weights) @ self.deviations
        matched = residuals / self.deviations[knots] * deviations[:, None]
        return self._predict_coordinates(centered, weights) + matched - coordinates

    def compute_interval_offset(self, weights: Tensor) -> Tensor:
        """Return the likeliest field that takes the volume from its median to its 90th centile."""
        source_variances, target_variances = (_clip_weights(weights) @ self.deviations) ** 2
        excess_deviations = (source_variances - target_variances).clamp(min=0).sqrt()
        error_fields = torch.cat(
            [
                self._compute_coupling(weights)[1],
                _UNRECOVERED_SPREAD * excess_deviations[:, None] * self.axes,
                _UNMODELED_CHANGE * weights.diff(dim=0) @ self.means,
            ]
        )
        direction = nn.functional.normalize(error_fields @ self.volume_weights, dim=0)
        return _INTERVAL_Z_SCORE * direction @ error_fields

    def restrict_changes(self, changes: Tensor) -> Tensor:
        """Keep only the rigid motion of the registered `changes` where no domain differs."""
        rigid = changes @ self.twist_operator @ self.twist_basis.T
        return (changes + rigid) * self.support - rigid

    def _predict_coordinates(self, centered: Tensor, weights: Tensor) -> Tensor:
        """Return the coordinates that each tooth's anatomy predicts at each row of `weights`."""
        slopes = torch.tensordot(_clip_weights(weights), self.slopes, dims=1)
        return centered @ self.anatomy_projections.T @ slopes

    def _compute_coupling(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return each axis's gain, and the (NOISE_SIZE, CELL_COUNT) fields of the outcomes' noise.

        The wider domain is the narrower one plus an independent change, such as a personal wear
        rate. Its excess variance is therefore noise, which the source tooth cannot predict.
        """
        source_deviations, target_deviations = _clip_weights(weights) @ self.deviations
        ratios = target_deviations / source_deviations
        correlations = torch.minimum(ratios, 1 / ratios)
        noise_deviations = target_deviations * (1 - correlations**2).sqrt()
        mean_error = self.relative_error * ((weights[1] - weights[0]) @ self.means)
        noise_fields = torch.cat([noise_deviations[:, None] * self.axes, mean_error[None]])
        return ratios * correlations, noise_fields

"""Give latents the metric of the surface, and express the wear prior in latent space."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from raydent.geometry.surface import FloatArray, IndexArray
from raydent.statistics.domain_gaussians import DomainGaussians, WearPrior, fit_gaussians
from raydent.teeth import shape_priors
from raydent.teeth.template import Template


class LinearizedDecoder:
    """A decoder's first-order approximation at a typical tooth.

    `jacobian` (latent_size, cells) is the normal displacement in mm per unit of each latent
    dimension, and `deviations` holds each dimension's standard deviation.
    """

    def __init__(self, template: Template, jacobian: FloatArray, deviations: FloatArray) -> None:
        self._template = template
        self.jacobian = jacobian
        area = template.area_mm2[template.region_mask]
        # The RMS surface displacement for one standard deviation of each latent dimension.
        self.latent_scales_mm = deviations * np.sqrt(self.jacobian**2 @ area / area.sum())
        self._twist_basis, self._twist_projection = shape_priors.compute_pose_response(template)
        aligned = self.jacobian - self.jacobian @ self._twist_projection.T @ self._twist_basis.T
        weighted = aligned * area / area.sum()
        eigenvalues, eigenvectors = np.linalg.eigh(weighted @ aligned.T)
        lengths = np.sqrt(eigenvalues.clip(1e-8 * eigenvalues.max()))
        self._to_mm, self._from_mm = eigenvectors * lengths, (eigenvectors / lengths).T
        # Projects a displacement field to a latent in mm.
        projection = self._from_mm @ weighted
        self._projection = projection - projection @ self._twist_basis @ self._twist_projection

    def fit_domain_gaussians(
        self,
        latents: FloatArray,
        domains: IndexArray,
        patients: IndexArray,
        rank: int,
        unworn_radii: FloatArray | None,
    ) -> tuple[DomainGaussians, FloatArray]:
        """Return the Gaussians of `latents`, and `TranslationPipeline.hidden_motion`.

        `unworn_radii` is the first domain's mean radial map if the domains differ by wear, else
        None. The other parameters are those of `fit_gaussians`.
        """
        hidden_motion: FloatArray = np.zeros((latents.shape[1], 6))
        prior = None
        if unworn_radii is not None:
            prior, hidden_motion = self._compute_wear_prior(unworn_radii)
        gaussians_mm = fit_gaussians(latents @ self._to_mm, domains, patients, rank, prior)
        gaussians = replace(
            gaussians_mm,
            axes=gaussians_mm.axes @ self._from_mm,
            means=gaussians_mm.means @ self._from_mm,
        )
        return gaussians, hidden_motion

    def _compute_wear_prior(self, unworn_radii: FloatArray) -> tuple[WearPrior, FloatArray]:
        projection = self._projection
        wear = shape_priors.compute_wear_covariance(self._template, unworn_radii) @ projection.T
        anatomy = (
            projection @ shape_priors.compute_smooth_covariance(self._template, 1.5) @ projection.T
        )
        jitter = 1e-10 * np.eye(len(projection))
        prior = WearPrior(
            projection @ wear + jitter, 0.07**2 * (anatomy + projection @ projection.T) + jitter
        )
        # The rigid motion that registration removes from the likeliest wear for a latent change.
        hidden_motion = self._to_mm @ linalg.solve(
            prior.change_covariance, wear.T @ self._twist_projection.T, assume_a="pos"
        )
        return prior, hidden_motion - self.jacobian @ self._twist_projection.T

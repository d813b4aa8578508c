"""The Gaussian part of the spatial bridge's denoisers. Fields are flat, centered, and in mm."""

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from raydent.geometry.radial_map import GRID_SIZE
from raydent.statistics.change_axes import AXIS_COUNT

CELL_COUNT = GRID_SIZE**2
# With more principal axes, the Gaussian memorizes the teeth and the network has nothing to learn.
_PRINCIPAL_AXIS_COUNT = 24
_RANK = _PRINCIPAL_AXIS_COUNT + 2 * AXIS_COUNT
_MIN_VARIANCE_MM2 = 0.002**2


class FieldGaussians(nn.Module):
    """`count` Gaussians: full covariances in a subspace, and a shared spectrum outside it."""

    basis: Tensor  # (_RANK, CELL_COUNT), orthonormal.
    rotations: Tensor  # (count, _RANK, _RANK): each Gaussian's eigenvectors, as columns.
    variances: Tensor  # (count, _RANK): their eigenvalues.
    spectrum: Tensor  # (GRID_SIZE, GRID_SIZE): the remainder's variances in the DCT basis.
    dct: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.zeros(_RANK, CELL_COUNT))
        self.register_buffer("rotations", torch.eye(_RANK).repeat(count, 1, 1))
        self.register_buffer("variances", torch.ones(count, _RANK))
        self.register_buffer("spectrum", torch.ones(GRID_SIZE, GRID_SIZE))
        dct = fft.dct(np.eye(GRID_SIZE), norm="ortho", axis=0)
        self.register_buffer("dct", torch.tensor(dct).float(), persistent=False)

    def fit_covariances(
        self, fields: Tensor, axes: Tensor, projections: Tensor, shifts: Tensor
    ) -> None:
        """Fit Gaussian i to `fields + shifts[i] @ axes`.

        The subspace includes `axes` and their `projections`.
        """
        fields, axes, projections, shifts = (
            tensor.cpu().double() for tensor in (fields, axes, projections, shifts)
        )
        principal_scores = torch.linalg.eigh(fields @ fields.T)[1][:, -_PRINCIPAL_AXIS_COUNT:]
        spanning = nn.functional.normalize(
            torch.cat([principal_scores.T @ fields, axes, projections])
        )
        _, singular_values, basis = torch.linalg.svd(spanning, full_matrices=False)
        basis = basis * (singular_values > 1e-4)[:, None]
        basis = nn.functional.pad(basis, (0, 0, 0, _RANK - len(basis)))
        scores = fields @ basis.T
        shifted = scores + shifts @ (axes @ basis.T)
        variances, rotations = torch.linalg.eigh(shifted.mT @ shifted / len(fields))
        remainder = (fields - scores @ basis).view(-1, GRID_SIZE, GRID_SIZE)
        dct = self.dct.cpu().double()
        self.basis.copy_(basis)
        self.rotations.copy_(rotations)
        self.variances.copy_(variances.clamp(min=_MIN_VARIANCE_MM2))
        self.spectrum.copy_((dct @ remainder @ dct.T).square().mean(dim=0) + _MIN_VARIANCE_MM2)

    def filter_fields(
        self, fields: Tensor, indices: Tensor, subspace_gains: Tensor, spectrum_gains: Tensor
    ) -> Tensor:
        """Multiply `fields` by a gain per eigenvalue of the Gaussians at `indices`.

        The gains broadcast against `variances[indices]` and (teeth, GRID_SIZE, GRID_SIZE).
        """
        rotations, scores = self.rotations[indices], fields @ self.basis.T
        remainder = (fields - scores @ self.basis).view(-1, GRID_SIZE, GRID_SIZE)
        remainder = self.dct.T @ (self.dct @ remainder @ self.dct.T * spectrum_gains) @ self.dct
        scores = ((scores[:, None] @ rotations * subspace_gains[:, None]) @ rotations.mT)[:, 0]
        return remainder.flatten(1) + (scores - remainder.flatten(1) @ self.basis.T) @ self.basis

    def apply_power(
        self, fields: Tensor, indices: Tensor, sigmas: Tensor, signal_power: float, power: float
    ) -> Tensor:
        """Multiply `fields` by C ** `signal_power` * (C + `sigmas` ** 2) ** `power`."""
        variances, noise = self.variances[indices], sigmas[:, None] ** 2
        return self.filter_fields(
            fields,
            indices,
            variances**signal_power * (variances + noise) ** power,
            self.spectrum**signal_power * (self.spectrum + noise[..., None]) ** power,
        )

    def compute_posterior_deviations(self, sigmas: Tensor) -> Tensor:
        """Return the RMS error per cell of the Gaussian denoiser, as a (teeth, 1) tensor in mm."""
        variances = torch.cat([self.variances.mean(dim=0), self.spectrum.flatten()])
        noise = sigmas[:, None] ** 2
        return (
            (variances * noise / (variances + noise)).sum(dim=1, keepdim=True) / CELL_COUNT
        ).sqrt()

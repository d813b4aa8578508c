"""One diffusion model for all ages: the Gaussian bridge, conditioned on age instead of domain."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray
from raydent.networks.batches import (
    split_train_validation,
    upload_row_indices,
)
from raydent.networks.gaussian_bridge import DdibSettings, GaussianBridge, build_residual_network
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.objective import (
    OptimizerUpdate,
    TrainingObjective,
)
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Scalar
from raydent.networks.translator import DomainOrAge, Translator
from raydent.statistics.age_binning import MAX_AGE_BINS, assign_age_bins


def _convert_ages(ages: DomainOrAge, reference: Tensor) -> Tensor:
    """Return `ages` with the dtype and device of `reference`, without a host transfer."""
    return ages.to(reference) if isinstance(ages, Tensor) else reference.new_full((1,), ages)


class AgeBridge(GaussianBridge):
    """Interpolates the Gaussians linearly between age bins. Its one denoiser takes the age."""

    centres: Tensor  # The age of each row of the Gaussians' tables; infinite for unused rows.
    limits: Tensor

    def __init__(self, *, width: int, depth: int, **options: Any) -> None:
        """`options` are the parameters of `GaussianBridge`, except `domain_count`."""
        super().__init__(domain_count=MAX_AGE_BINS, width=8, depth=1, **options)
        self.denoisers = nn.ModuleList(
            [build_residual_network(self.active_axis_count, 2, width, depth)]
        )
        self.register_buffer("centres", torch.full((MAX_AGE_BINS,), torch.inf))
        self.register_buffer("limits", torch.zeros(2, dtype=torch.float64))

    def initialize_from_data(self, data: LatentDataset) -> FloatArray:
        """Fit one Gaussian per age bin. Raises `RaydentError` if all training ages are equal."""
        dataset, latents = data.dataset, data.latents
        rows = dataset.get_rows("train")
        ages = np.array([dataset.teeth[row].age for row in rows], dtype=float)
        if np.ptp(ages) == 0:
            raise RaydentError("--translator age: the training teeth are all of one age")
        bins, centers = assign_age_bins(ages, dataset.patient_indices[rows], MAX_AGE_BINS)
        self.set_age_bins(centers.tolist(), (float(ages.min()), float(ages.max())))
        # Shift each latent along the linear age trend to its bin's center, so that a bin has the
        # variance of a single age.
        centered_ages = latents.new_tensor(ages - ages.mean())
        change_per_year = centered_ages @ latents[rows] / (centered_ages @ centered_ages)
        detrended = latents.clone()
        detrended[rows] += latents.new_tensor(centers[bins] - ages)[:, None] * change_per_year
        bin_rows = [rows[bins == index] for index in range(len(centers))]
        return self._fit_gaussians(replace(data, latents=detrended), bin_rows, is_by_age=True)

    def build_objective(self, data: LatentDataset) -> TrainingObjective:
        ages = data.latents.new_tensor([[tooth.age] for tooth in data.dataset.teeth])

        def compute_batch_loss(rows: Tensor, rng: ShardedRng, progress: Scalar) -> Scalar:
            batch_rows = rng.sample_rows(rows)
            return self.compute_loss(data.latents[batch_rows], ages[batch_rows], rng)

        train_rows, validation_rows = upload_row_indices(
            split_train_validation(data.dataset), ages.device
        )
        update = OptimizerUpdate(self, partial(compute_batch_loss, train_rows))
        metric = self._build_metric(
            0, partial(compute_batch_loss, validation_rows), len(validation_rows)
        )
        return TrainingObjective(self, [update], {"validation": metric}, is_capturable=True)

    def set_age_bins(self, centers: Sequence[float], age_range: tuple[float, float]) -> None:
        """Store the bins' ascending `centers` and the supported `age_range`, in years."""
        self.centres[: len(centers)] = torch.tensor(centers)
        self.limits.copy_(torch.tensor(age_range, dtype=torch.float64))

    def get_age_range(self) -> tuple[float, float]:
        min_age, max_age = self.limits.tolist()
        return min_age, max_age

    def _lookup_row(self, table: Tensor, domain: DomainOrAge) -> Tensor:
        ages = _convert_ages(domain, table).reshape(-1)
        last_index = self.centres.isfinite().sum() - 1
        upper_index = torch.searchsorted(self.centres, ages).clamp(min=1).minimum(last_index)
        fraction = (ages - self.centres[upper_index - 1]) / (
            self.centres[upper_index] - self.centres[upper_index - 1]
        )
        if table is not self.means:  # Only the mean is extrapolated beyond the outer bin centers.
            fraction = fraction.clamp(0, 1)
        return torch.lerp(table[upper_index - 1], table[upper_index], fraction[:, None])

    def _run_denoiser(self, inputs: Tensor, domain: DomainOrAge) -> Tensor:
        ages = _convert_ages(domain, inputs).reshape(-1, 1).expand(len(inputs), 1)
        return self.denoisers[0](torch.cat([inputs, (ages - 50) / 20], dim=1))


class AgeBridgeSettings(DdibSettings):
    """The `age` block. It has the keys of `ddib`, but its design is always Gaussian."""

    def build_network(self, domain_count: int, latent_size: int) -> Translator:
        return self._build_gaussian_bridge(AgeBridge, latent_size=latent_size)

    def validate_dataset(self, dataset: Dataset) -> None:
        if any(tooth.age is None for tooth in dataset.teeth):
            raise RaydentError("--translator age: every tooth needs an age in the manifest")

    def check_overrides(self, name: str, overrides: Mapping[str, Any]) -> None:
        if overrides.get("design") == "paper":
            raise ValueError(f"{name}.design: the age bridge has no 'paper' design")

"""What a spatial bridge translates along: a cohort's domains, or age.

A value is a domain index or an age in years. Statistics are fitted at knots, which are the domains
or age bins, and a value is a weighted sum of knots.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.pretrained import DomainIndices
from raydent.statistics.age_binning import MAX_AGE_BINS, assign_age_bins

_AGE_GAUSSIAN_COUNT = 32  # Enough that the step from one covariance to the next is invisible.


class DomainAxis(nn.Module):
    """`knot_count` separate domains, each with its own Gaussian."""

    knots: Tensor

    def __init__(self, knot_count: int) -> None:
        super().__init__()
        self.knot_count = self.gaussian_count = self.feature_count = knot_count
        self.register_buffer("knots", torch.arange(knot_count).float())

    def list_values(self, dataset: Dataset) -> FloatArray:
        """Return the value of each row of `dataset`, or NaN if it has none."""
        indices = {name: index for index, name in enumerate(dataset.cohort.domains)}
        return np.array([indices.get(tooth.domain or "", np.nan) for tooth in dataset.teeth], float)

    def fit_knots(self, dataset: Dataset) -> tuple[IndexArray, IndexArray, FloatArray | None]:
        """Return the training rows, the knot of each, and the knots' times if they are ages."""
        rows, values = dataset.get_rows("train"), self.list_values(dataset)
        rows = rows[np.isfinite(values[rows])]
        knots = values[rows].astype(int)
        if not dataset.cohort.by_age:
            return rows, knots, None
        ages = np.array([dataset.teeth[row].age for row in rows], float)
        times = np.bincount(knots, ages) / np.bincount(knots)
        return rows, knots, times if np.ptp(times) > 0 else np.arange(len(times), dtype=float)

    def shift_to_knots(
        self, fields: FloatArray, values: FloatArray, knots: IndexArray
    ) -> FloatArray:
        """Return `fields` as they would be at their `knots` instead of their `values`."""
        return fields

    def compute_weights(self, values: Tensor) -> Tensor:
        """Return the (values, knot_count) weights, whose rows sum to one."""
        return (values[:, None] == self.knots).float()

    def compute_features(self, values: Tensor) -> Tensor:
        """Return the (values, feature_count) condition of the denoiser."""
        return self.compute_weights(values)

    def map_features(self, source: Self, domain_indices: DomainIndices) -> tuple[Tensor, Tensor]:
        """Return the matrix and the offset that convert these features to those of `source`.

        A domain that `source` does not have becomes the mean of its domains.
        """
        one_hot = torch.eye(source.feature_count)
        columns = [one_hot.mean(dim=0) if i is None else one_hot[i] for i in domain_indices]
        return torch.stack(columns, dim=1), torch.zeros(source.feature_count)

    def find_gaussian_indices(self, values: Tensor) -> Tensor:
        """Return the index of the denoiser's Gaussian for each of `values`."""
        return values.long()

    def list_gaussian_weights(self) -> Tensor:
        """Return the (gaussian_count, knot_count) weights of those Gaussians."""
        return self.compute_weights(self.knots)

    def get_age_range(self) -> tuple[float, float] | None:
        """Return the minimum and maximum training age in years, or None for domains."""
        return None


class AgeAxis(DomainAxis):
    """Age in years, interpolated linearly between the mean ages of bins, and beyond them."""

    limits: Tensor
    last_index: Tensor  # Knots beyond this index are unused.

    def __init__(self) -> None:
        super().__init__(MAX_AGE_BINS)
        self.gaussian_count, self.feature_count = _AGE_GAUSSIAN_COUNT, 1
        self.register_buffer("limits", torch.tensor([0, 1], dtype=torch.float64))
        self.register_buffer("last_index", torch.tensor(1))

    def list_values(self, dataset: Dataset) -> FloatArray:
        return np.array([tooth.age for tooth in dataset.teeth], float)

    def fit_knots(self, dataset: Dataset) -> tuple[IndexArray, IndexArray, FloatArray]:
        """Raises `RaydentError` if all training ages are equal."""
        rows = dataset.get_rows("train")
        ages = self.list_values(dataset)[rows]
        if np.ptp(ages) == 0:
            raise RaydentError("--translator age: the training teeth are all of one age")
        bins, centers = assign_age_bins(ages, dataset.patient_indices[rows], MAX_AGE_BINS)
        self.knots.copy_(
            torch.from_numpy(np.pad(centers, (0, MAX_AGE_BINS - len(centers)), "edge"))
        )
        self.limits.copy_(torch.tensor([ages.min(), ages.max()]))
        self.last_index.fill_(len(centers) - 1)
        return rows, bins, centers

    def shift_to_knots(
        self, fields: FloatArray, values: FloatArray, knots: IndexArray
    ) -> FloatArray:
        """Remove the linear trend within each bin, so that it has the variance of a single age."""
        centered_ages = values - values.mean()
        change_per_year = centered_ages @ fields / (centered_ages @ centered_ages)
        return fields + np.outer(self.knots.cpu().numpy()[knots] - values, change_per_year)

    def compute_weights(self, values: Tensor) -> Tensor:
        upper = (values[:, None] > self.knots).sum(dim=1).clamp(min=1).minimum(self.last_index)
        fractions = (values - self.knots[upper - 1]) / (self.knots[upper] - self.knots[upper - 1])
        offsets = torch.arange(self.knot_count, device=values.device) - upper[:, None]
        return (offsets == 0) * fractions[:, None] + (offsets == -1) * (1 - fractions[:, None])

    def compute_features(self, values: Tensor) -> Tensor:
        return 2 * self._normalize_ages(values)[:, None] - 1

    def map_features(self, source: Self, domain_indices: DomainIndices) -> tuple[Tensor, Tensor]:
        """An age in years keeps its meaning, although the two axes have different ranges."""
        (low, high), (source_low, source_high) = self.get_age_range(), source.get_age_range()
        scale, offset = high - low, low + high - source_low - source_high
        source_span = source_high - source_low
        return torch.tensor([[scale / source_span]]), torch.tensor([offset / source_span])

    def find_gaussian_indices(self, values: Tensor) -> Tensor:
        return (self._normalize_ages(values) * (self.gaussian_count - 1)).round().long()

    def list_gaussian_weights(self) -> Tensor:
        ages = torch.linspace(*self.get_age_range(), self.gaussian_count, device=self.knots.device)
        return self.compute_weights(ages)

    def get_age_range(self) -> tuple[float, float]:
        min_age, max_age = self.limits.tolist()
        return min_age, max_age

    def _normalize_ages(self, ages: Tensor) -> Tensor:
        min_age, max_age = self.limits.to(ages).unbind()
        return ((ages - min_age) / (max_age - min_age)).clamp(0, 1)

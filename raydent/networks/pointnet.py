"""PointNet++ (Qi et al., arXiv:1706.02413): its set abstraction, and the age classifier."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from raydent.data.dataset import Dataset
from raydent.geometry.neighbors import query_ball_points, select_farthest_points
from raydent.metrics import solver_selection
from raydent.networks.batches import (
    CrownLoader,
    split_train_validation,
    upload_row_indices,
)
from raydent.networks.layers import gather_rows
from raydent.networks.objective import (
    OptimizerUpdate,
    TrainingObjective,
    ValidationMetric,
)
from raydent.networks.settings import NetworkSettings, TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Features, Points, Scalar

# The published networks normalize each shape's size. A tooth's size carries information, so all
# teeth share one scale and one center.
CENTER_MM = (0.0, 0.0, 3.0)
_RADIUS_MM = 7.5


class SharedMlp(nn.Sequential):
    """The same linear, batch norm and ReLU layers on every row of (..., channels)."""

    def __init__(self, *widths: int, use_batch_norm: bool = True, dropout: float = 0) -> None:
        super().__init__()
        for input_size, output_size in pairwise(widths):
            self.append(nn.Linear(input_size, output_size))
            self.extend([nn.BatchNorm1d(output_size)] * use_batch_norm + [nn.ReLU(inplace=True)])
            self.extend([nn.Dropout(dropout)] * (dropout > 0))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).unflatten(0, input.shape[:-1])


def _select_grouping_functions(
    device: torch.device,
) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Return farthest-point sampling and the ball query, as Triton kernels if supported."""
    if not solver_selection.supports_triton(device):
        return select_farthest_points, query_ball_points
    from raydent.networks.grouping_kernels import query_balls, sample_farthest_points

    return sample_farthest_points, query_balls


class SetAbstraction(nn.Module):
    """Pools the features within `radius` of each of `center_count` farthest-point samples."""

    def __init__(
        self, center_count: int, radius: float, neighbor_count: int, layers: SharedMlp
    ) -> None:
        super().__init__()
        self.center_count, self.radius, self.neighbor_count = center_count, radius, neighbor_count
        self.layers = layers

    def forward(self, points: Points, features: Features) -> tuple[Tensor, Tensor]:
        """Return the sampled centers and their pooled features."""
        sample_centers, find_neighbors = _select_grouping_functions(points.device)
        centers = gather_rows(points, sample_centers(points, self.center_count))
        neighbor_indices = find_neighbors(centers, points, self.radius, self.neighbor_count)
        # Pad a ball with its first point. Only a NaN center has an empty ball.
        neighbor_indices = torch.where(
            neighbor_indices < 0, neighbor_indices[..., :1].clamp(min=0), neighbor_indices
        )
        offsets = (gather_rows(points, neighbor_indices) - centers[:, :, None]) / self.radius
        grouped = torch.cat(
            [offsets.to(features.dtype), gather_rows(features, neighbor_indices)], dim=-1
        )
        return centers, self.layers(grouped).max(dim=2).values


class PointNetClassifier(nn.Module):
    """The single-scale network. `thinning=1` gives the published sizes."""

    center_mm: Tensor

    def __init__(self, domain_count: int, *, thinning: int, point_count: int) -> None:
        super().__init__()
        self.point_count, base_width = point_count, 64 // thinning
        self.register_buffer("center_mm", torch.tensor(CENTER_MM), persistent=False)
        neighbor_thinning = max(thinning // 2, 1)
        self.levels = nn.ModuleList(
            [
                SetAbstraction(
                    512 // thinning,
                    0.2,
                    32 // neighbor_thinning,
                    SharedMlp(6, base_width, base_width, 2 * base_width),
                ),
                SetAbstraction(
                    128 // thinning,
                    0.4,
                    64 // thinning,
                    SharedMlp(3 + 2 * base_width, 2 * base_width, 2 * base_width, 4 * base_width),
                ),
            ]
        )
        self.whole = SharedMlp(3 + 4 * base_width, 4 * base_width, 8 * base_width, 16 * base_width)
        self.head = nn.Sequential(
            SharedMlp(16 * base_width, 8 * base_width, 4 * base_width, dropout=0.5),
            nn.Linear(4 * base_width, domain_count),
        )

    def forward(self, points_mm: Points) -> Tensor:
        """Return one logit per domain for each cloud in `points_mm`."""
        features = points = (points_mm[:, : self.point_count] - self.center_mm) / _RADIUS_MM
        for level in self.levels:
            points, features = level(points, features)
        return self.head(self.whole(torch.cat([points, features], dim=-1)).amax(dim=1))

    def compute_loss(self, points_mm: Points, labels: Tensor, rng: ShardedRng) -> Scalar:
        """Return the cross-entropy. Training scales and shifts teeth; jitter would mask wear."""
        if self.training:
            points_mm = points_mm * (1 + 0.03 * rng.sample_normal(1, 3)) + 0.1 * rng.sample_normal(
                1, 3
            )
        return functional.cross_entropy(self(points_mm).float(), labels)

    def build_objective(self, dataset: Dataset) -> TrainingObjective:
        """Return the objective of predicting the domain of each tooth in `dataset` that has one."""
        domains, device = dataset.cohort.domains, next(self.parameters()).device
        labels = torch.tensor([domains.index(t.domain) if t.domain else -1 for t in dataset.teeth])
        labels, loader = (
            labels.to(device),
            CrownLoader(dataset, self.point_count, device, map_names=()),
        )

        def compute_batch_loss(rows: Tensor, rng: ShardedRng, progress: Scalar) -> Scalar:
            batch_rows = rng.sample_rows(rows)
            points_mm = loader.sample_crowns(batch_rows, rng).points
            return self.compute_loss(points_mm, labels[batch_rows], rng)

        splits = zip(*(split_train_validation(dataset, domain) for domain in domains), strict=True)
        train_rows, validation_rows = upload_row_indices(map(np.concatenate, splits), device)
        update = OptimizerUpdate(self, partial(compute_batch_loss, train_rows))
        metric = ValidationMetric(
            self, partial(compute_batch_loss, validation_rows), batch_size=32, batch_count=6
        )
        return TrainingObjective(self, [update], {"validation": metric}, loader.is_resident)


class ClassifierSettings(NetworkSettings):
    """The `classifier` block."""

    thinning: Literal[1, 2, 4, 8] = 1
    points: int = Field(ge=512, le=2048)
    training: TrainingSettings

    def build_network(self, domain_count: int) -> PointNetClassifier:
        """Return an untrained classifier with `domain_count` classes."""
        return PointNetClassifier(domain_count, thinning=self.thinning, point_count=self.points)

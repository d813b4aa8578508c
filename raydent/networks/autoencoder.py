"""The base classes of autoencoders and of their settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from raydent.data.dataset import Dataset
from raydent.geometry.surface import FloatArray
from raydent.networks.batches import (
    MAP_NAMES,
    CrownBatch,
    CrownLoader,
    MapName,
    split_train_validation,
    upload_row_indices,
)
from raydent.networks.layers import gather_rows
from raydent.networks.objective import (
    OptimizerUpdate,
    TrainingObjective,
    ValidationMetric,
)
from raydent.networks.pretrained import copy_learned_weights
from raydent.networks.settings import NetworkSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Points, Scalar
from raydent.teeth.template import Template


class Autoencoder(nn.Module, ABC):
    """Encodes each tooth as a latent of `latent_size` values, and decodes latents to points."""

    latent_size: int
    encoder_point_count: int  # Points read by `encode_crowns`; 0 if it reads the radial map.
    training_point_count: int
    training_map_names: tuple[MapName, ...] = MAP_NAMES  # The maps that `compute_loss` reads.

    @abstractmethod
    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        """Return one latent per tooth, without sampling noise."""

    @abstractmethod
    def decode_points(
        self, crowns: CrownBatch, source_latents: Latents, latents: Latents
    ) -> Points:
        """Decode `latents` to points in mm, at the point encodings of `crowns`.

        `source_latents` is the result of `encode_crowns(crowns)`.
        """

    @abstractmethod
    def compute_loss(self, crowns: CrownBatch, rng: ShardedRng, progress: Scalar) -> Scalar:
        """Return the mean loss of `crowns`. `progress` goes from 0 to 1 during training."""

    def initialize_from_data(self, dataset: Dataset) -> None:
        """Set initial weights from the training teeth of `dataset`. By default, do nothing."""

    def load_pretrained_weights(self, source: Self) -> None:
        """Copy the learned weights of `source`, after `initialize_from_data` on the new dataset."""
        copy_learned_weights(self, source)

    def build_objective(self, dataset: Dataset) -> TrainingObjective:
        """Return the objective that minimizes `compute_loss` on the teeth of `dataset`."""
        device = next(self.parameters()).device
        loader = CrownLoader(dataset, self.training_point_count, device, self.training_map_names)

        def compute_batch_loss(rows: Tensor, rng: ShardedRng, progress: Scalar) -> Scalar:
            crowns = loader.sample_crowns(rng.sample_rows(rows), rng)
            return self.compute_loss(crowns, rng, progress)

        train_rows, validation_rows = upload_row_indices(split_train_validation(dataset), device)
        update = OptimizerUpdate(self, partial(compute_batch_loss, train_rows))
        metric = ValidationMetric(
            self, partial(compute_batch_loss, validation_rows), batch_size=32, batch_count=4
        )
        is_capturable = loader.is_resident and self.is_capturable(device)
        return TrainingObjective(self, [update], {"validation": metric}, is_capturable)

    def is_capturable(self, device: torch.device) -> bool:
        """Return whether `compute_loss` runs on `device` without synchronizing with the host."""
        return True

    def displace_points(
        self, crowns: CrownBatch, query_points: Points, source_latents: Latents, latents: Latents
    ) -> Points:
        """Return the displacements of `query_points`, in mm, from `source_latents` to `latents`.

        Each is a weighted mean over the nearest reconstructed points.
        """
        reconstructed = self.decode_points(crowns, source_latents, source_latents)
        displacements = self.decode_points(crowns, source_latents, latents) - reconstructed
        distances, nearest_indices = torch.cdist(query_points, reconstructed).topk(8, largest=False)
        weights = (-((distances / 0.4) ** 2)).softmax(dim=-1)
        return (gather_rows(displacements, nearest_indices) * weights[..., None]).sum(dim=2)


class AutoencoderSettings(NetworkSettings):
    """The base class of the entries in `registry.AUTOENCODERS`, and of autoencoder plug-ins."""

    # The block that replaces a translator's own on these latents, or None if it is unsupported.
    translator_blocks: ClassVar[Mapping[str, str | None]] = {}

    @abstractmethod
    def build_network(self) -> Autoencoder:
        """Return the untrained autoencoder."""


def compute_radial_displacements(
    autoencoder: Autoencoder,
    template: Template,
    crowns: CrownBatch,
    source_latents: Latents,
    latents: Latents,
) -> FloatArray:
    """Return each region cell's displacement along its ray, in mm (docs/vfnet.md, eq. 6)."""
    radii = crowns.radii.cpu().numpy()
    query_points = (
        template.chart.ray_directions[template.region_mask] * radii[:, template.region_mask, None]
    ).astype(np.float32)
    displacements = autoencoder.displace_points(
        crowns, torch.from_numpy(query_points).to(source_latents.device), source_latents, latents
    )
    normal_displacements = (
        displacements.cpu().numpy() * template.normals[template.region_mask]
    ).sum(axis=-1)
    return normal_displacements / template.ray_cosines[template.region_mask]

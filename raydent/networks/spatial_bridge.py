"""The default translator: DDIB on the grid autoencoder's latent, with convolutional denoisers.

The source's flow maps a tooth to its domain's Gaussian, `GaussianTransport` maps that to the
target's Gaussian, and the target's flow maps it back to a tooth. Untrained flows are the identity.
"""

from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from raydent.geometry.radial_map import GRID_SIZE
from raydent.geometry.surface import FloatArray
from raydent.networks.batches import split_train_validation, upload_row_indices
from raydent.networks.domain_axis import AgeAxis, DomainAxis
from raydent.networks.field_diffusion import FieldCondition, FieldDiffusion
from raydent.networks.gaussian_transport import NOISE_SIZE, GaussianTransport
from raydent.networks.grid_autoencoder import pack_latents, unpack_latents
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.objective import OptimizerUpdate, TrainingObjective, ValidationMetric
from raydent.networks.pretrained import DomainIndices, copy_learned_weights
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Scalar
from raydent.networks.translator import Translator, TranslatorSettings
from raydent.statistics.cohort_change import fit_cohort_change
from raydent.teeth.fdi import POSITION_COUNT

_MAX_COVARIANCE_TEETH = 2000
_VALIDATION_BATCH_SIZE, _VALIDATION_BATCH_COUNT = 32, 8
# The fall in validation loss, times the number of validation patients, that replaces the untrained
# denoiser. The loss starts near 1, so a cohort of a few dozen keeps the Gaussian baseline.
_MIN_TOTAL_IMPROVEMENT = 8.0


def _split_latents(latents: Latents) -> tuple[Tensor, Tensor]:
    images, positions = unpack_latents(latents)
    return images.flatten(1), positions


def _add_changes(latents: Latents, changes: Tensor) -> Latents:
    fields, positions = _split_latents(latents)
    return pack_latents((fields + changes).view(-1, 1, GRID_SIZE, GRID_SIZE), positions)


class SpatialBridge(Translator):
    """Translates along `axis`, in `solver_steps` denoiser evaluations per flow."""

    outcome_noise_size = NOISE_SIZE

    def __init__(
        self, axis: DomainAxis, *, width: int, solver_steps: int, augmentation: float
    ) -> None:
        super().__init__()
        self.axis, self.solver_steps, self.augmentation = axis, solver_steps, augmentation
        self.transport = GaussianTransport(axis.knot_count)
        self.diffusion = FieldDiffusion(
            gaussian_count=axis.gaussian_count,
            feature_count=axis.feature_count + POSITION_COUNT,
            width=width,
        )

    def initialize_from_data(self, data: LatentDataset) -> FloatArray:
        dataset, transport = data.dataset, self.transport
        rows, knots, times = self.axis.fit_knots(dataset)
        fields = _split_latents(data.latents[rows])[0].cpu().double().numpy()
        fields = self.axis.shift_to_knots(fields, self.axis.list_values(dataset)[rows], knots)
        region = dataset.template.region_mask.ravel()
        change = fit_cohort_change(
            dataset.template, fields[:, region], knots, dataset.patient_indices[rows], times
        )
        sample_means = np.stack([fields[knots == knot].mean(axis=0) for knot in np.unique(knots)])
        transport.load_change(change, dataset.template, sample_means.mean(axis=0))

        # The teeth of all domains, matched to each Gaussian's domain, estimate its covariance.
        subset = slice(None, None, len(rows) // _MAX_COVARIANCE_TEETH + 1)
        centered = transport.means.new_tensor(fields[subset] - sample_means[knots[subset]])
        shifts = transport.compute_matching_shifts(
            centered, knots[subset], self.axis.list_gaussian_weights()
        )
        self.diffusion.gaussians.fit_covariances(
            centered, transport.axes, transport.projections, shifts
        )
        self.diffusion.loss_weights.copy_(torch.from_numpy(region))
        twists = transport.twist_operator.T.reshape(6, 1, GRID_SIZE, GRID_SIZE)
        return pack_latents(twists, twists.new_zeros(6, POSITION_COUNT)).T.cpu().numpy()

    @torch.no_grad()
    def load_pretrained_weights(self, source: Self, domain_indices: DomainIndices) -> None:
        """The first layer of the condition's embedding is converted to this axis's features."""
        network, source_network = self.diffusion.network, source.diffusion.network
        copy_learned_weights(network, source_network, excluded=("embedding.0.",))
        weight, bias = network.embedding[0].parameters()
        source_weight, source_bias = source_network.embedding[0].parameters()
        matrix, offset = self.axis.map_features(source.axis, domain_indices)
        axis_weight, other_weight = source_weight.tensor_split([len(offset)], dim=1)
        weight.copy_(torch.cat([axis_weight @ matrix, other_weight], dim=1))
        bias.copy_(source_bias + axis_weight @ offset)

    def build_objective(self, data: LatentDataset) -> TrainingObjective:
        dataset, host_values = data.dataset, self.axis.list_values(data.dataset)
        fields, positions = _split_latents(data.latents)
        values = fields.new_tensor(host_values)
        splits = [rows[np.isfinite(host_values[rows])] for rows in split_train_validation(dataset)]
        if not len(splits[1]):  # No validation tooth is in a domain.
            splits[1] = splits[0][:1]
        train_rows, validation_rows = upload_row_indices(splits, fields.device)
        # Centering on the sample means keeps the network from learning their sampling error.
        weights = self.axis.compute_weights(values.nan_to_num())
        train_weights = weights[train_rows].cpu().double()
        sample_means = torch.linalg.pinv(train_weights) @ fields[train_rows].cpu().double()
        centered = fields - weights @ sample_means.to(fields)

        def compute_batch_loss(rows: Tensor, rng: ShardedRng, progress: Scalar) -> Scalar:
            batch_rows = rng.sample_rows(rows)
            batch = centered[batch_rows]
            if self.training:
                batch = batch + self._sample_anatomy(rng)
            condition = self._build_condition(values[batch_rows], positions[batch_rows])
            return self.diffusion.compute_loss(batch, condition, rng)

        update = OptimizerUpdate(self.diffusion.network, partial(compute_batch_loss, train_rows))
        metric = ValidationMetric(
            self.diffusion.network,
            partial(compute_batch_loss, validation_rows),
            _VALIDATION_BATCH_SIZE,
            _VALIDATION_BATCH_COUNT,
            _MIN_TOTAL_IMPROVEMENT / len(np.unique(dataset.patient_indices[splits[1]])),
        )
        return TrainingObjective(self, [update], {"validation": metric}, is_capturable=True)

    def is_identity(self) -> bool:
        return not self.transport.support.any()

    def get_age_range(self) -> tuple[float, float] | None:
        return self.axis.get_age_range()

    def forward(self, latents: Latents, source: float, target: float) -> Latents:
        return self._translate_latents(latents, source, target, None, self.solver_steps)

    def sample_outcomes(
        self, latents: Latents, source: float, target: float, noise: Tensor
    ) -> Latents:
        return self._translate_latents(latents, source, target, noise, self.solver_steps)

    def bound_outcomes(
        self, latents: Latents, medians: Latents, source: float, target: float
    ) -> tuple[Latents, Latents]:
        offset = self.transport.compute_interval_offset(self._compute_weights(source, target))
        return _add_changes(medians, -offset), _add_changes(medians, offset)

    def generate_latents(self, noise: Latents, domain: float, position_index: int) -> Latents:
        white_fields, _ = _split_latents(noise)
        positions = noise.new_zeros(len(noise), POSITION_COUNT)
        positions[:, position_index] = 1
        condition = self._build_condition(noise.new_full((len(noise),), domain), positions)
        gaussian = self.diffusion.gaussians.apply_power(
            white_fields, condition.gaussian_indices, noise.new_zeros(len(noise)), 0.5, 0
        )
        fields = self.diffusion.map_from_gaussian(gaussian, condition, self.solver_steps)
        return pack_latents((fields + condition.means).view(-1, 1, GRID_SIZE, GRID_SIZE), positions)

    def find_domain_mismatches(self, latents: Latents, source: float, target: float) -> Tensor:
        source_weights, _ = self._compute_weights(source, target)
        return self.transport.find_mismatches(_split_latents(latents)[0], source_weights)

    def apply_mean_shift(self, latents: Latents, source: float, target: float) -> Latents:
        """Add the cohort's mean change from `source` to `target` to `latents`."""
        source_mean, target_mean = self._compute_weights(source, target) @ self.transport.means
        return _add_changes(latents, target_mean - source_mean)

    def apply_gaussian_transport(self, latents: Latents, source: float, target: float) -> Latents:
        """Translate `latents` with the Gaussians alone, without the denoisers."""
        return self._translate_latents(latents, source, target, None, step_count=0)

    def _translate_latents(
        self, latents: Latents, source: float, target: float, noise: Tensor | None, step_count: int
    ) -> Latents:
        fields, positions = _split_latents(latents)
        diffusion, transport = self.diffusion, self.transport
        source_condition, target_condition = (
            self._build_condition(fields.new_full((len(fields),), value), positions)
            for value in (source, target)
        )
        gaussian = diffusion.map_to_gaussian(
            fields - source_condition.means, source_condition, step_count
        )
        transported = transport.transport_fields(
            gaussian, self._compute_weights(source, target), noise
        )
        # The change is the difference of two decodings, so the solver's error cancels.
        conditions = FieldCondition(
            *map(torch.cat, zip(source_condition, target_condition, strict=True))
        )
        decoded = diffusion.map_from_gaussian(
            torch.cat([gaussian, transported]), conditions, step_count
        )
        before, after = (decoded + conditions.means).chunk(2)
        return _add_changes(latents, transport.restrict_changes(after - before))

    def _compute_weights(self, source: float, target: float) -> Tensor:
        return self.axis.compute_weights(self.transport.means.new_tensor([source, target]))

    def _build_condition(self, values: Tensor, positions: Tensor) -> FieldCondition:
        with torch.autocast(values.device.type, enabled=False):
            means = self.axis.compute_weights(values) @ self.transport.means
        features = torch.cat([self.axis.compute_features(values), positions], dim=1)
        return FieldCondition(means, self.axis.find_gaussian_indices(values), features)

    def _sample_anatomy(self, rng: ShardedRng) -> Tensor:
        """Return smooth variations of anatomy, which keep the network from memorizing teeth."""
        gaussians = self.diffusion.gaussians
        index = gaussians.variances.log().sum(dim=1).argmin()[None]
        scores = rng.sample_normal(len(gaussians.basis)) * gaussians.variances[index].sqrt()
        with torch.autocast(scores.device.type, enabled=False):
            return self.augmentation * scores @ gaussians.rotations[index][0].T @ gaussians.basis


class SpatialBridgeSettings(TranslatorSettings):
    """The `unet` block: the translators `ddib` and `age` of the grid autoencoder."""

    width: int = Field(32, ge=8, multiple_of=8)
    solver_steps: PositiveInt = 8
    augmentation: NonNegativeFloat = 0.3
    training: TrainingSettings = TrainingSettings(
        steps=3000,
        batch=16,
        learning_rate=0.006,
        optimiser="muon",
        ema=0.99,
        validate_every=250,
        patience=3,
    )

    def build_network(self, domain_count: int, latent_size: int) -> Translator:
        return self._build_bridge(DomainAxis(domain_count))

    def build_age_network(self) -> Translator:
        """Return the untrained network of `--translator age`. Every tooth needs an age."""
        return self._build_bridge(AgeAxis())

    def _build_bridge(self, axis: DomainAxis) -> SpatialBridge:
        return SpatialBridge(
            axis, width=self.width, solver_steps=self.solver_steps, augmentation=self.augmentation
        )

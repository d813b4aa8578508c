"""The base classes of translators and of their settings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.batches import (
    split_train_validation,
    upload_row_indices,
)
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.objective import (
    LossFunction,
    OptimizerUpdate,
    TrainingObjective,
    ValidationMetric,
)
from raydent.networks.pretrained import DomainIndices, copy_learned_weights
from raydent.networks.settings import NetworkSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Scalar

# A domain index or, for an age model, an age in years; in training, one age per latent.
DomainOrAge = float | Tensor


class Translator(nn.Module, ABC):
    """Maps latents from one domain, or age, to another."""

    outcome_noise_size = 0  # Values per tooth that `sample_outcomes` takes; 0 if it is unsupported.

    @abstractmethod
    def forward(self, latents: Latents, source: float, target: float) -> Latents:
        """Translate each latent from `source` to `target`, deterministically and independently."""

    def sample_outcomes(
        self, latents: Latents, source: float, target: float, noise: Tensor
    ) -> Latents:
        """Return one plausible outcome per row of `noise`, which is standard normal.

        `noise` has `outcome_noise_size` columns. Zero noise gives the median, as `forward` does.
        """
        raise NotImplementedError

    def bound_outcomes(
        self, latents: Latents, medians: Latents, source: float, target: float
    ) -> tuple[Latents, Latents] | None:
        """Return the outcomes at the 10th and 90th percentiles of volume, or None if unsupported.

        `medians` is the result of `forward` for `latents`.
        """
        return None

    def generate_latents(self, noise: Latents, domain: float, position_index: int) -> Latents:
        """Map each row of standard normal `noise` to the latent of a new tooth of `domain`.

        `position_index` is that of the tooth's FDI number. Raises `RaydentError` if unsupported.
        """
        raise RaydentError(
            f"cannot sample teeth: the translator {type(self).__name__} has no generative model "
            "of a domain; train with --translator ddib or age"
        )

    def find_domain_mismatches(self, latents: Latents, source: float, target: float) -> Tensor:
        """Return whether each latent is classified as `target` instead of `source`."""
        return latents.new_zeros(len(latents), dtype=torch.bool)

    def initialize_from_data(self, data: LatentDataset) -> FloatArray | None:
        """Set initial weights from `data`. By default, do nothing.

        Returns `TranslationPipeline.hidden_motion`, or None to have it fitted to the cohort.
        """
        return None

    def load_pretrained_weights(self, source: Self, domain_indices: DomainIndices) -> None:
        """Copy the learned weights of `source`, after `initialize_from_data` on the new dataset.

        By default, raises `ValueError` unless it is an age model or the domains are the same.
        """
        is_identity = list(domain_indices) == list(range(len(domain_indices)))
        if not is_identity and source.get_age_range() is None:
            raise ValueError("this translator needs the same domains")
        copy_learned_weights(self, source)

    @abstractmethod
    def build_objective(self, data: LatentDataset) -> TrainingObjective:
        """Return the losses to minimize on `data`. They must not synchronize with the host."""

    def is_identity(self) -> bool:
        """Return whether the training cohort supported no change, so that none is made."""
        return False

    def get_age_range(self) -> tuple[float, float] | None:
        """Return the minimum and maximum age in years, or None if the inputs are domain indices."""
        return None


class TranslatorSettings(NetworkSettings):
    """The base class of the entries in `registry.TRANSLATORS`, and of translator plug-ins."""

    @abstractmethod
    def build_network(self, domain_count: int, latent_size: int) -> Translator:
        """Return the untrained translator. Raises `RaydentError` if `domain_count` is invalid."""


class Standardizer(nn.Module):
    """Scales latents to zero mean and unit variance."""

    centre: Tensor
    scale: Tensor

    def __init__(self, latent_size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(latent_size))
        self.register_buffer("scale", torch.ones(latent_size))

    def fit_statistics(self, latents: Latents, scales: Tensor | None = None) -> None:
        """Fit to `latents`. With `scales`, output deviations are proportional to it, with RMS 1."""
        deviations = latents.std(dim=0)
        self.centre.copy_(latents.mean(dim=0))
        self.scale.copy_(deviations.clamp(min=1e-3 * float(deviations.max()) + 1e-9))
        if scales is not None:
            self.scale /= (scales / scales.square().mean().sqrt()).clamp(min=0.01)

    def forward(self, latents: Latents) -> Latents:
        return (latents - self.centre) / self.scale

    def restore_latents(self, standardized: Latents) -> Latents:
        """Invert `forward`."""
        return standardized * self.scale + self.centre


class DiffusionBridge(Translator):
    """A dual diffusion implicit bridge (Su et al., arXiv:2203.08382): one model per domain."""

    denoisers: nn.ModuleList
    # The gain, summed over the validation teeth, that replaces the untrained denoiser.
    min_total_improvement = 0.0

    def forward(self, latents: Latents, source: float, target: float) -> Latents:
        return self.map_from_noise(self.map_to_noise(latents, source), target)

    def generate_latents(self, noise: Latents, domain: float, position_index: int) -> Latents:
        return self.map_from_noise(noise, domain)

    @abstractmethod
    def map_to_noise(self, latents: Latents, domain: float) -> Latents:
        """Integrate the probability flow of `domain` from `latents` to noise."""

    @abstractmethod
    def map_from_noise(self, noise: Latents, domain: float) -> Latents:
        """Integrate the probability flow of `domain` from `noise` to latents."""

    @abstractmethod
    def compute_loss(self, latents: Latents, domain: DomainOrAge, rng: ShardedRng) -> Scalar:
        """Return the mean denoising loss of `latents`, which belong to `domain`."""

    def load_pretrained_weights(self, source: Self, domain_indices: DomainIndices) -> None:
        """The denoiser of a domain that `source` does not have stays untrained."""
        copy_learned_weights(self, source, excluded=("denoisers.",))
        indices = domain_indices if source.get_age_range() is None else range(len(self.denoisers))
        for denoiser, index in zip(self.denoisers, indices, strict=True):
            if index is not None:
                copy_learned_weights(denoiser, source.denoisers[index])

    def build_objective(self, data: LatentDataset) -> TrainingObjective:
        splits = [
            split_train_validation(data.dataset, name) for name in data.dataset.cohort.domains
        ]
        return self.build_denoising_objective(data.latents, splits)

    def build_denoising_objective(
        self, latents: Latents, splits: Sequence[tuple[IndexArray, IndexArray]]
    ) -> TrainingObjective:
        """Return an objective that trains the domains' independent denoisers in the same steps.

        `splits` holds each domain's training and validation rows of `latents`.
        """
        device_splits = [upload_row_indices(split, latents.device) for split in splits]

        def compute_domain_loss(
            domain: int, rows: Tensor, rng: ShardedRng, progress: Scalar
        ) -> Scalar:
            return self.compute_loss(latents[rng.sample_rows(rows)], domain, rng)

        def compute_total_loss(rng: ShardedRng, progress: Scalar) -> Scalar:
            losses = [
                compute_domain_loss(domain, train_rows, rng, progress)
                for domain, (train_rows, _) in enumerate(device_splits)
            ]
            return torch.stack(losses).sum()

        metrics = {
            f"validation_{domain}": self._build_metric(
                domain, partial(compute_domain_loss, domain, rows), len(rows)
            )
            for domain, (_, rows) in enumerate(device_splits)
        }
        update = OptimizerUpdate(self, compute_total_loss)
        return TrainingObjective(self, [update], metrics, is_capturable=True)

    def _build_metric(
        self, index: int, loss_function: LossFunction, row_count: int
    ) -> ValidationMetric:
        """Return the metric of denoiser `index`, which has `row_count` validation teeth."""
        return ValidationMetric(
            self.denoisers[index],
            loss_function,
            batch_size=2048,
            min_improvement=self.min_total_improvement / row_count,
        )

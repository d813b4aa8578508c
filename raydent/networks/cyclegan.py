"""LOGAN's translator: a CycleGAN on latents, with WGAN-GP critics (arXiv:1903.10170)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from raydent.errors import RaydentError
from raydent.networks.batches import (
    upload_row_indices,
)
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.objective import (
    OptimizerUpdate,
    TrainingObjective,
)
from raydent.networks.pointnet import SharedMlp
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.tensor_types import Latents, Scalar
from raydent.networks.translator import Standardizer, Translator, TranslatorSettings

_PENALTY_WEIGHT, _FEATURE_WEIGHT, _CYCLE_WEIGHT = 10, 20, 20


class CycleGan(Translator):
    """For two domains. `translators[d]` maps into domain d, and `critics[d]` scores its output."""

    def __init__(self, *, latent_size: int, width: int) -> None:
        super().__init__()
        self.standardiser = Standardizer(latent_size)
        self.translators = nn.ModuleList(
            nn.Sequential(SharedMlp(latent_size, *[width] * 4), nn.Linear(width, latent_size))
            for _ in range(2)
        )
        # The published critics have batch norm, which lets them evade the gradient penalty.
        self.critics = nn.ModuleList(
            nn.Sequential(
                SharedMlp(latent_size, *[width] * 3, use_batch_norm=False, dropout=0.1),
                nn.Linear(width, 1),
            )
            for _ in range(2)
        )

    def forward(self, latents: Latents, source: float, target: float) -> Latents:
        return self.standardiser.restore_latents(
            self.translators[int(target)](self.standardiser(latents))
        )

    def initialize_from_data(self, data: LatentDataset) -> None:
        # The layers are narrower than the latent, so dimensions are weighted by their effect in mm.
        rows = np.concatenate(data.get_training_rows())
        scales_mm = data.linearize_decoder(rows).latent_scales_mm
        self.standardiser.fit_statistics(data.latents[rows], data.latents.new_tensor(scales_mm))

    def build_objective(self, data: LatentDataset) -> TrainingObjective:
        """There is no validation metric, because a GAN's loss does not rank its weights."""
        domain_rows = upload_row_indices(data.get_training_rows(), data.latents.device)

        def sample_batches(rng: ShardedRng) -> list[Tensor]:
            return [self.standardiser(data.latents[rng.sample_rows(rows)]) for rows in domain_rows]

        critic_update = OptimizerUpdate(
            self.critics,
            lambda rng, _: self.compute_critic_loss(sample_batches(rng), rng),
            repeat_count=2,
        )
        translator_update = OptimizerUpdate(
            self.translators, lambda rng, _: self.compute_translator_loss(sample_batches(rng))
        )
        return TrainingObjective(self, [critic_update, translator_update], {}, is_capturable=True)

    def compute_critic_loss(self, real: Sequence[Latents], rng: ShardedRng) -> Scalar:
        """Return the WGAN-GP loss. `real` holds one batch of standardized latents per domain."""
        losses = []
        for domain, critic in enumerate(self.critics):
            with torch.no_grad():
                fake = self._translate_jointly(domain, real[1 - domain], real[domain])[0]
            interpolated = torch.lerp(
                real[domain], fake.float(), rng.sample_uniform(1)
            ).requires_grad_()
            (gradient,) = torch.autograd.grad(
                critic(interpolated).sum(), interpolated, create_graph=True
            )
            penalty = (gradient.norm(dim=1) - 1).square().mean()
            losses.append(
                _PENALTY_WEIGHT * penalty - self._estimate_wasserstein(domain, real[domain], fake)
            )
        return torch.stack(losses).sum()

    def compute_translator_loss(self, real: Sequence[Latents]) -> Scalar:
        """Return the sum of the adversarial, feature-preservation and cycle losses on `real`."""
        losses = []
        for domain in range(2):
            targets, sources = real[domain], real[1 - domain]
            fake, identity = self._translate_jointly(domain, sources, targets)
            cycled = self._translate_jointly(1 - domain, fake, sources)[0]
            consistency = (
                _FEATURE_WEIGHT * (identity - targets).abs().mean()
                + _CYCLE_WEIGHT * (cycled - sources).abs().mean()
            )
            losses.append(self._estimate_wasserstein(domain, targets, fake) + consistency)
        return torch.stack(losses).sum()

    def _translate_jointly(
        self, domain: int, sources: Latents, targets: Latents
    ) -> tuple[Tensor, ...]:
        """Use one batch: on separate batches, batch norm would remove the domains' difference."""
        return self.translators[domain](torch.cat([sources, targets])).chunk(2)

    def _estimate_wasserstein(self, domain: int, real: Latents, fake: Latents) -> Scalar:
        real_scores, fake_scores = self.critics[domain](torch.cat([real, fake])).chunk(2)
        return real_scores.mean() - fake_scores.mean()


class CycleGanSettings(TranslatorSettings):
    """The `cyclegan` block."""

    width: PositiveInt = 256
    training: TrainingSettings

    def build_network(self, domain_count: int, latent_size: int) -> Translator:
        if domain_count != 2:
            raise RaydentError(f"--translator cyclegan needs two domains, not {domain_count}")
        return CycleGan(latent_size=latent_size, width=self.width)

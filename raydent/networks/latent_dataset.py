"""The data on which a translator is initialized and trained."""

from dataclasses import dataclass

import numpy as np
import torch

from raydent.data.dataset import Dataset
from raydent.geometry.surface import FloatArray, IndexArray
from raydent.networks.autoencoder import Autoencoder, compute_radial_displacements
from raydent.networks.batches import CrownBatch, load_crown_batch
from raydent.networks.domain_axis import DomainAxis
from raydent.networks.tensor_types import Latents
from raydent.statistics.cohort_change import fit_cohort_change
from raydent.statistics.latent_metric import LinearizedDecoder


@dataclass(frozen=True)
class LatentDataset:
    """A dataset, with its teeth encoded by the trained `autoencoder`."""

    dataset: Dataset
    autoencoder: Autoencoder
    latents: Latents  # One per row of `dataset`, on the training device. Zero for test teeth.

    def get_training_rows(self) -> list[IndexArray]:
        """Return the training rows of each domain, in the cohort's order."""
        return [self.dataset.get_rows("train", domain) for domain in self.dataset.cohort.domains]

    def fit_hidden_motion(self) -> FloatArray:
        """Return `TranslationPipeline.hidden_motion` as the default model fits it."""
        dataset, template = self.dataset, self.dataset.template
        rows, domains, times = DomainAxis(len(dataset.cohort.domains)).fit_knots(dataset)
        fields = (dataset.radii[rows] * template.ray_cosines)[:, template.region_mask]
        change = fit_cohort_change(template, fields, domains, dataset.patient_indices[rows], times)
        return self.linearize_decoder(rows).jacobian @ change.twist_operator

    @torch.no_grad()
    def linearize_decoder(self, rows: IndexArray) -> LinearizedDecoder:
        """Take finite differences of the decoder at the tooth nearest to the mean of `rows`."""
        autoencoder, template = self.autoencoder, self.dataset.template
        latents = self.latents[rows].cpu().double().numpy()
        typical_rows = rows[[np.abs(latents - latents.mean(axis=0)).sum(axis=1).argmin()]]
        crown = load_crown_batch(
            self.dataset, typical_rows, autoencoder.encoder_point_count, self.latents.device
        )
        deviations = latents.std(axis=0) + 1e-6
        typical_latent = autoencoder.encode_crowns(crown)
        differences = []
        for steps in torch.from_numpy(np.diag(deviations / 2)).to(typical_latent).split(8):
            copies = CrownBatch(*(t.expand(len(steps), *t.shape[1:]) for t in crown))
            start = typical_latent.expand(len(steps), -1)
            differences.append(
                compute_radial_displacements(autoencoder, template, copies, start, start + steps)
            )
        normal_mm = np.concatenate(differences) * template.ray_cosines[template.region_mask]
        return LinearizedDecoder(template, normal_mm / (deviations[:, None] / 2), deviations)

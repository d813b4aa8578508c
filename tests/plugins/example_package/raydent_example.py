"""Two networks that raydent does not ship: the translator `shift` and the autoencoder `coarse`."""

import torch
from torch import nn
from torch.nn import functional

from raydent.plugins import (
    Autoencoder,
    AutoencoderSettings,
    OptimizerUpdate,
    TrainingObjective,
    TrainingSettings,
    Translator,
    TranslatorSettings,
    upload_row_indices,
)


class ShiftTranslator(Translator):
    """Learns each domain's mean latent, and adds `gain` times the difference of two means."""

    def __init__(self, domain_count, latent_size, gain):
        super().__init__()
        self.means, self.gain = nn.Parameter(torch.zeros(domain_count, latent_size)), gain

    def forward(self, latents, source, target):
        return latents + self.gain * (self.means[int(target)] - self.means[int(source)])

    def build_objective(self, data):
        domain_rows = upload_row_indices(data.get_training_rows(), data.latents.device)

        def compute_loss(rng, progress):
            batches = torch.stack([data.latents[rng.sample_rows(rows)] for rows in domain_rows])
            return (batches - self.means[:, None]).square().mean()

        return TrainingObjective(self, [OptimizerUpdate(self, compute_loss)], {})


class ShiftSettings(TranslatorSettings):
    gain: float = 1
    training: TrainingSettings = TrainingSettings(steps=100, batch=32, learning_rate=0.1)

    def build_network(self, domain_count, latent_size):
        return ShiftTranslator(domain_count, latent_size, self.gain)


class CoarseAutoencoder(Autoencoder):
    """The latent is the radial map's offset from the template, averaged to `size` x `size`."""

    encoder_point_count = training_point_count = 0  # It reads only the radial map.

    def __init__(self, size):
        super().__init__()
        self.size, self.latent_size = size, size**2
        self.decoder = nn.Conv2d(1, 1, 3, padding=1)
        # Buffers hold what is fitted to the dataset, and parameters what is trained.
        self.register_buffer("template_radii", torch.zeros(64, 64))
        self.register_buffer("directions", torch.zeros(64, 64, 3))

    def initialize_from_data(self, dataset):
        self.template_radii.copy_(torch.tensor(dataset.template.radii))
        self.directions.copy_(torch.tensor(dataset.template.chart.ray_directions))

    def encode_crowns(self, crowns):
        offsets_mm = crowns.radii - self.template_radii
        return functional.adaptive_avg_pool2d(offsets_mm, self.size).flatten(1)

    def decode_points(self, crowns, source_latents, latents):
        return (self._decode_radii(latents)[..., None] * self.directions).flatten(1, 2)

    def compute_loss(self, crowns, rng, progress):
        return (self._decode_radii(self.encode_crowns(crowns)) - crowns.radii).square().mean()

    def _decode_radii(self, latents):
        images = latents.reshape(-1, 1, self.size, self.size)
        offsets_mm = functional.interpolate(images, 64, mode="bilinear")
        return self.template_radii + (offsets_mm + 0.1 * self.decoder(offsets_mm))[:, 0]


class CoarseSettings(AutoencoderSettings):
    size: int = 8
    training: TrainingSettings = TrainingSettings(steps=20, batch=8, learning_rate=0.05)

    def build_network(self):
        return CoarseAutoencoder(self.size)

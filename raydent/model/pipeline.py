"""Encode, bridge and decode: the three stages behind every way of translating a tooth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raydent import blas_threads
from raydent.geometry.radial_map import upsample_images
from raydent.geometry.surface import FloatArray
from raydent.networks.autoencoder import Autoencoder, compute_radial_displacements
from raydent.networks.batches import CrownBatch
from raydent.networks.grid_autoencoder import GridAutoencoder
from raydent.networks.tensor_types import Latents, RadialMaps
from raydent.networks.translator import Translator
from raydent.teeth.displacement import compute_detail_removal_weights
from raydent.teeth.template import Template


class PipelineOutput(NamedTuple):
    """The result of each stage for a batch of teeth."""

    source_latents: Latents
    target_latents: Latents
    displacements_mm: FloatArray  # (teeth, size, size): the change of each radial map.


class TranslationPipeline(nn.Module):
    """A model's networks. If `by_age`, coarse displacements taper to zero at the region's edge."""

    # Registration removes the rigid component of a change, such as a uniform loss of height. This
    # (latent_size, 6) matrix restores it, as a twist per unit of change in the latent.
    hidden_motion: Tensor

    def __init__(
        self, template: Template, autoencoder: Autoencoder, translator: Translator, by_age: bool
    ) -> None:
        super().__init__()
        self.by_age = by_age
        self.template, self.autoencoder, self.translator = template, autoencoder, translator
        self.register_buffer("hidden_motion", torch.zeros(autoencoder.latent_size, 6))

    @torch.inference_mode()
    def translate_crowns(
        self, crowns: CrownBatch, transform: Callable[[Latents], Latents] | None = None
    ) -> PipelineOutput:
        """Encode `crowns`, apply `transform` to the latents unless it is None, and decode."""
        source_latents = self.encode_crowns(crowns)
        target_latents = source_latents if transform is None else transform(source_latents)
        displacements_mm = self.decode_displacements(crowns, source_latents, target_latents)
        return PipelineOutput(source_latents, target_latents, displacements_mm)

    @torch.inference_mode()
    def encode_crowns(self, crowns: CrownBatch) -> Latents:
        """Return one latent per tooth in `crowns`."""
        return self.autoencoder.encode_crowns(crowns)

    @torch.inference_mode()
    def translate_latents(self, latents: Latents, source: float, target: float) -> Latents:
        """Map `latents` from `source` to `target`, which are domain indices or ages in years."""
        return self.translator(latents, source, target)

    @torch.inference_mode()
    @blas_threads.limit_blas_threads()
    def decode_displacements(
        self, crowns: CrownBatch, source_latents: Latents, target_latents: Latents
    ) -> FloatArray:
        """Return the displacement of each radial map, in mm (docs/method.md, eq. 6).

        It is the difference of two decodings, so the reconstruction error cancels.
        """
        template, region = self.template, self.template.region_mask
        twists = ((target_latents - source_latents) @ self.hidden_motion).cpu().numpy()
        if isinstance(self.autoencoder, GridAutoencoder):
            decoded = self.autoencoder.decode_fine_radii(
                torch.cat([source_latents, target_latents])
            )
            source, target = decoded.chunk(2)
            return self._compute_fine_displacements(crowns, source, target, twists)
        displacements_mm = np.zeros(crowns.radii.shape)
        displacements_mm[:, region] = compute_radial_displacements(
            self.autoencoder, template, crowns, source_latents, target_latents
        )
        displacements_mm[:, region] += (
            twists @ template.twist_jacobian[region].T / template.ray_cosines[region]
        )
        # Wear does not affect the walls, but other domains may differ up to the border.
        return (
            displacements_mm * template.taper_weights
            if self.by_age
            else template.extend_past_border(displacements_mm)
        )

    def _compute_fine_displacements(
        self, crowns: CrownBatch, source: RadialMaps, target: RadialMaps, twists: FloatArray
    ) -> FloatArray:
        """Where the surface moves far enough, the result ends on the decoded surface itself."""
        template = self.template
        cosines = template.fine_ray_cosines
        rigid_mm = upsample_images(np.moveaxis(template.twist_jacobian @ twists.T, -1, 0))
        displacements_mm = (target - source).cpu().numpy() + rigid_mm / cosines
        weights = compute_detail_removal_weights(displacements_mm * cosines)
        displacements_mm += weights * (source - crowns.fine_radii).cpu().numpy()
        return template.extend_past_border(displacements_mm)

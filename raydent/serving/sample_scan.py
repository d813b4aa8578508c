"""The sample tooth: a synthetic, typical tooth of one domain or age.

The template averages all domains, so a model would treat it as a heavily worn young tooth and
exaggerate that wear. The sample is the template, deformed to the center of the requested domain.
It is computed from cohort statistics only, so it is no patient's tooth.
"""

import math

import numpy as np
import torch

from raydent.geometry import radial_map
from raydent.geometry.mesh_io import serialize_ply
from raydent.geometry.sampling import sample_surface_points
from raydent.model.model import Model
from raydent.networks.grid_autoencoder import pack_latents, unpack_latents
from raydent.networks.spatial_bridge import SpatialBridge
from raydent.networks.tensor_types import Latents
from raydent.networks.translator import DiffusionBridge
from raydent.teeth.crown import Crown

_DEFAULT_AGE = 20
_ANTITHETIC_PAIR_COUNT = 16


def get_default_source(model: Model) -> str:
    """The known age nearest to 20; otherwise the domain `young`, or the first other than `old`."""
    if model.age_range:
        min_age, max_age = model.age_range
        return f"{min(max(_DEFAULT_AGE, math.ceil(min_age)), max_age):g}"
    return min(model.domains, key=lambda name: {"young": 0, "old": 2}.get(name.casefold(), 1))


def build_sample_file(model: Model, source: str | None = None) -> bytes:
    """A PLY mesh of the domain or age `source`. Raises `RaydentError` for an unknown one."""
    source = source or get_default_source(model)
    domain, _ = model.resolve_direction(source, source)
    template = model.template
    crowns = model.collate_crowns(
        [
            model.align_scan(
                template.chart.convert_to_mesh(template.radii, template.support_mask)
            ).crown
        ]
    )
    template_latents = model.pipeline.encode_crowns(crowns)
    central_latents = _compute_central_latents(model, template_latents, domain)
    displacement_mm = model.pipeline.decode_displacements(
        crowns, template_latents, central_latents
    )[0]
    radii = template.radii + radial_map.average_to_coarse_grid(displacement_mm)
    return serialize_ply(template.chart.convert_to_mesh(radii, template.support_mask))


@torch.inference_mode()
def _compute_central_latents(model: Model, template_latents: Latents, domain: float) -> Latents:
    translator = model.pipeline.translator
    if isinstance(translator, SpatialBridge):
        fields, positions = unpack_latents(template_latents)
        weights = translator.axis.compute_weights(fields.new_tensor([domain]))
        return pack_latents((weights @ translator.transport.means).view_as(fields), positions)
    if isinstance(translator, DiffusionBridge):
        return translator.map_from_noise(torch.zeros_like(template_latents), domain)
    # CycleGAN has no latent distribution to take the center of, so average its outputs instead.
    latents = model.pipeline.encode_crowns(model.collate_crowns(_generate_crowns(model)))
    return model.pipeline.translate_latents(latents, 1 - domain, domain).mean(dim=0, keepdim=True)


def _generate_crowns(model: Model) -> list[Crown]:
    """Antithetic samples from the template's modes of variation, which cover all domains."""
    template, rng = model.template, np.random.default_rng(0)
    coefficients = rng.normal(size=(_ANTITHETIC_PAIR_COUNT, len(template.modes)))
    offsets_mm = np.tensordot(coefficients, template.modes, 1) / template.ray_cosines
    point_count = model.pipeline.autoencoder.encoder_point_count
    return [
        Crown(
            radii,
            sample_surface_points(
                template.chart.convert_to_mesh(radii, template.region_mask), point_count, rng
            ),
            radial_map.upsample_images(radii),
        )
        for radii in template.radii + np.concatenate([offsets_mm, -offsets_mm])
    ]

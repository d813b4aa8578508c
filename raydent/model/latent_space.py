"""Encode teeth to latents, decode latents to meshes, and draw the latents of new teeth."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from raydent.data.signatures import decode_signatures
from raydent.errors import RaydentError
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.geometry_translation import segment_inputs
from raydent.model.input_adapters import ToothInput
from raydent.model.translation_methods import warn_caller
from raydent.networks.batches import INFERENCE_BATCH_SIZE
from raydent.networks.grid_autoencoder import GridAutoencoder
from raydent.networks.tensor_types import Latents
from raydent.teeth.crown import Crown
from raydent.teeth.fdi import FdiNumber

if TYPE_CHECKING:
    from raydent.model.model import Model

_QUERY_POINT_COUNT = 8192  # Several per cell, for a decoder that is evaluated at given points.
_MIN_ENCODER_POINT_COUNT = 2048  # Fewer decoded points do not define a surface.
_MIN_TEETH_FOR_NEW_SAMPLES = 20  # docs/python.md has the measurements.


def encode_inputs(model: Model, inputs: Sequence[ToothInput], tooth: FdiNumber | None) -> Latents:
    """Return one latent per item of `inputs`, on the CPU. Raises a labelled `ScanError`."""
    batches = [torch.empty(0, model.pipeline.autoencoder.latent_size)]
    for scans in segment_inputs(model, inputs, tooth):
        crowns = [scan.aligned_scans[scan.find_tooth_index(tooth)].crown for scan in scans.values()]
        batches.append(model.pipeline.encode_crowns(model.collate_crowns(crowns)).cpu())
    return torch.cat(batches)


def convert_latents(values: Any, latent_size: int) -> Latents:
    """Return `values` as a (teeth, `latent_size`) tensor. Raises `RaydentError` if invalid."""
    try:
        if isinstance(values, list | tuple) and values:
            values = torch.stack([torch.as_tensor(row) for row in values])
        latents = torch.as_tensor(values.copy() if isinstance(values, np.ndarray) else values)
    except TypeError, ValueError, RuntimeError:
        raise RaydentError("`latents` must be a tensor, an array, or a list of rows") from None
    if latents.ndim not in (1, 2) or latents.shape[-1] != latent_size:
        raise RaydentError(
            f"`latents` must have shape (teeth, {latent_size}) for this model, "
            f"not {tuple(latents.shape)}"
        )
    latents = latents.detach().float().reshape(-1, latent_size)
    if not latents.isfinite().all():
        raise RaydentError("`latents` has NaN or infinite values")
    return latents


@torch.inference_mode()
def decode_surfaces(model: Model, latents: Latents) -> list[Surface]:
    """Return the template's region of each of `latents`, in the template's frame, in mm."""
    template, autoencoder = model.template, model.pipeline.autoencoder
    surfaces = []
    for start in range(0, len(latents), INFERENCE_BATCH_SIZE):
        batch = latents[start : start + INFERENCE_BATCH_SIZE].to(model.device)
        if isinstance(autoencoder, GridAutoencoder):
            maps = autoencoder.decode_fine_radii(batch).cpu().numpy()
            chart, region = template.chart.fine, template.fine_region_mask
        else:
            maps = _decode_through_points(model, batch)
            chart, region = template.chart, template.region_mask
        surfaces += [chart.convert_to_mesh(radii, region) for radii in maps]
    return surfaces


def draw_latents(model: Model, domain_or_age: float, count: int, seed: int) -> Latents:
    """Return the latents of `count` new teeth. Raises `RaydentError` if the translator has none."""
    if not isinstance(count, Integral) or count < 1:
        raise RaydentError(f"count={count!r} is not a positive integer")
    if signatures := model.metadata.training_signatures:
        tooth_count = len(decode_signatures(signatures))
        if tooth_count < _MIN_TEETH_FOR_NEW_SAMPLES:
            warn_caller(
                f"This model was trained on only {tooth_count} teeth, so a sample can nearly "
                "equal one of them."
            )
    shape = (count, model.pipeline.autoencoder.latent_size)
    noise = torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))
    position_index = model.metadata.cohort.default_tooth.position_index
    generate_latents = model.pipeline.translator.generate_latents
    with torch.inference_mode():
        return torch.cat(
            [
                generate_latents(batch.to(model.device), domain_or_age, position_index).cpu()
                for batch in noise.split(INFERENCE_BATCH_SIZE)
            ]
        )


def _decode_through_points(model: Model, latents: Tensor) -> FloatArray:
    """Decode `latents` at the template's point encodings, and return the clouds' radial maps."""
    template, autoencoder = model.template, model.pipeline.autoencoder
    chart, point_count = template.chart, autoencoder.encoder_point_count
    points = sample_surface_points(
        chart.convert_to_mesh(template.radii, template.region_mask),
        max(point_count, _MIN_ENCODER_POINT_COUNT) if point_count else _QUERY_POINT_COUNT,
        np.random.default_rng(0),
    )
    crowns = model.collate_crowns(
        [Crown(template.radii, points, template.fine_radii)] * len(latents)
    )
    clouds = autoencoder.decode_points(crowns, autoencoder.encode_crowns(crowns), latents)
    maps = []
    for cloud in clouds.double().cpu().numpy():
        radii = chart.compute_radial_map(Surface(cloud, chart.triangulate_cloud(cloud)))
        if not np.isfinite(radii[template.region_mask]).any():
            raise RaydentError("a latent decodes to points that do not form a tooth's surface")
        maps.append(template.complete_radial_map(radii))
    return np.stack(maps)

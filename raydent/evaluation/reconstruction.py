"""Score an autoencoder's reconstructions, and the round trips of a translator."""

from collections.abc import Sequence

import numpy as np

from raydent.evaluation.confidence_intervals import Scores, create_mean_samples
from raydent.evaluation.evaluation_set import EVALUATION_POINT_COUNT, EvaluationSet
from raydent.evaluation.inference import InferenceResult, decode_cloud
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.sampling import sample_surface_points
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model


def score_reconstructions(
    evaluation_set: EvaluationSet, model: Model, results: Sequence[InferenceResult]
) -> Scores:
    """Score each tooth's latent, decoded at the tooth's own points and at the template's.

    A point's encoding can carry detail around the latent. The template's points carry none, so
    `latent_mm` and `latent_p99_mm` measure the latent alone.
    """
    template = model.template
    template_points = sample_surface_points(
        template.chart.convert_to_mesh(template.radii, template.region_mask),
        EVALUATION_POINT_COUNT,
        np.random.default_rng(0),
    )
    clouds, mean_errors_mm, latent_errors_mm = [], [], []
    for result in results:
        clouds.append(decode_cloud(model, result, result.source_latent))
        mean_errors_mm.append(_compute_errors_mm(model, result, clouds[-1]).mean())
        latent_cloud = decode_cloud(model, result, result.source_latent, template_points)
        latent_errors_mm.append(_compute_errors_mm(model, result, latent_cloud))
    scanned = np.stack([result.tooth.crown.points[:EVALUATION_POINT_COUNT] for result in results])
    return evaluation_set.compute_distances(np.stack(clouds), scanned, "reconstruction_") | {
        "reconstruction_mm": create_mean_samples(mean_errors_mm),
        "latent_mm": create_mean_samples([errors.mean() for errors in latent_errors_mm]),
        "latent_p99_mm": create_mean_samples([np.quantile(e, 0.99) for e in latent_errors_mm]),
    }


def score_cycles(
    evaluation_set: EvaluationSet, model: Model, results: Sequence[InferenceResult]
) -> Scores:
    """Compare each of `results` that has a round trip with its reconstruction."""
    pairs = [
        [decode_cloud(model, result, z) for z in (result.source_latent, result.cycled_latent)]
        for result in results
        if result.cycled_latent is not None
    ]
    if not pairs:
        return {}
    reconstructed, cycled = map(np.stack, zip(*pairs, strict=True))
    return evaluation_set.compute_distances(reconstructed, cycled, "cycle_") | {
        "cycle_mm": create_mean_samples(np.linalg.norm(cycled - reconstructed, axis=2).mean(axis=1))
    }


def _compute_errors_mm(model: Model, result: InferenceResult, cloud: FloatArray) -> FloatArray:
    """Return the distances from `cloud` to the scan, except where it has no surface."""
    scan, pose, points = result.tooth.scan, result.tooth.pose, cloud.astype(np.float64)
    has_surface = np.isfinite(model.template.chart.compute_radial_offsets_mm(pose.radii, points))
    mesh = rigid_transform.transform_surface(pose.transform, Surface(scan.vertices, pose.faces))
    return compute_surface_distances_mm(points[has_surface] if has_surface.any() else points, mesh)

"""The report's example teeth: each system's median and worst, never a manual selection."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from raydent.evaluation.confidence_intervals import Scores
from raydent.evaluation.evaluation_set import DomainPair
from raydent.evaluation.evaluator import Evaluator
from raydent.evaluation.inference import InferenceRequest, InferenceResult, decode_cloud
from raydent.evaluation.systems import EvaluatedSystem
from raydent.geometry import rigid_transform
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model
from raydent.networks.grid_autoencoder import GridAutoencoder
from raydent.networks.tensor_types import Latents
from raydent.teeth.displacement import ChangeMetrics


@dataclass(frozen=True)
class ReportExample:
    """One tooth's results in the model's frame. It has no patient ID, so reports can be shared."""

    system: str
    direction: str
    rank: str  # "median" or "worst", and by which measure.
    original: Surface
    translated_vertices: FloatArray  # The original's vertices, translated.
    change_mm: FloatArray
    change: ChangeMetrics
    reconstructed: Surface
    translated: Surface | None  # The decoder's points, where those are the system's output.
    cycled: Surface
    true_distances_mm: FloatArray | None = None  # From each original vertex to the ground truth.


def select_report_examples(
    evaluator: Evaluator, system: EvaluatedSystem, direction: DomainPair, scores: Scores
) -> list[ReportExample]:
    """Return the median and the worst tooth, by ground-truth error or else by reconstruction."""
    metric_name = "error" if "error" in scores else "reconstruction_mm"
    # Sort by the numerator: the ratio would rank a tooth with almost no true change as the worst.
    order = np.argsort([numerator for numerator, _ in scores[metric_name]]).tolist()
    criterion = "distance to ground truth" if metric_name == "error" else "reconstruction"
    rows = evaluator.evaluation_set.select_rows("test", direction.source).tolist()
    rows_by_rank = {"median": rows[order[len(order) // 2]], "worst": rows[order[-1]]}
    (results,) = evaluator.iterate_batches(
        system, [*rows_by_rank.values()], direction.target, InferenceRequest(has_cycle=True)
    )
    examples = []
    for rank, row in rows_by_rank.items():
        example = _create_example(system, str(direction), f"{rank} by {criterion}", results[row])
        if metric_name == "error":
            distances_mm = compute_surface_distances_mm(
                results[row].tooth.scan.vertices, evaluator.load_ground_truth(row).surface
            )
            example = replace(example, true_distances_mm=distances_mm)
        examples.append(example)
    return examples


def _create_example(
    system: EvaluatedSystem, direction: str, rank: str, result: InferenceResult
) -> ReportExample:
    transform, translation = result.tooth.pose.transform, result.translation
    decode_surface = partial(_decode_surface, system.model, result)
    assert result.cycled_latent is not None
    return ReportExample(
        system.name,
        direction,
        rank,
        rigid_transform.transform_surface(transform, result.tooth.scan),
        rigid_transform.transform_points(transform, translation.vertices),
        translation.change_mm,
        translation.change,
        decode_surface(result.source_latent),
        decode_surface(result.target_latent) if system.uses_decoder_output else None,
        decode_surface(result.cycled_latent),
    )


@torch.inference_mode()
def _decode_surface(model: Model, result: InferenceResult, latent: Latents) -> Surface:
    """Decode `latent` to a mesh, because a sparse cloud does not show the shape."""
    autoencoder, template = model.pipeline.autoencoder, model.template
    if isinstance(autoencoder, GridAutoencoder):
        radii = autoencoder.decode_fine_radii(latent)[0].cpu().double().numpy()
        return template.chart.fine.convert_to_mesh(radii, template.fine_region_mask)
    vertices = decode_cloud(model, result, latent).astype(np.float64)
    return Surface(vertices, template.chart.triangulate_cloud(vertices))

"""Run one system on test teeth, and keep the intermediate outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from raydent.errors import RaydentError, ScanError
from raydent.evaluation.evaluation_set import EVALUATION_POINT_COUNT, EvaluationSet
from raydent.evaluation.systems import EvaluatedSystem
from raydent.geometry.surface import FloatArray, Surface
from raydent.model import outcomes
from raydent.model.directions import TranslationDirection
from raydent.model.model import AlignedScan, Model, Translation
from raydent.model.tooth_prediction import ToothPrediction
from raydent.networks.tensor_types import Latents
from raydent.teeth.crown import extract_crown
from raydent.teeth.pose import find_pose, update_pose


@dataclass(frozen=True)
class InferenceResult:
    """A system's outputs for one tooth. Each latent is a batch of one."""

    tooth: AlignedScan
    translation: Translation  # The median outcome.
    source_latent: Latents
    target_latent: Latents
    cycled_latent: Latents | None  # After a round trip, if that was requested.
    prediction: ToothPrediction | None  # The interval and any sample, if the system has a range.


@dataclass(frozen=True)
class InferenceRequest:
    """The optional outputs for one tooth. Each costs about as much as its translation."""

    has_cycle: bool = False
    has_sample: bool = False


def align_test_scan(evaluation_set: EvaluationSet, model: Model, row: int) -> AlignedScan:
    """Register the scan in `row` to `model`'s template. Raises `RaydentError` on failure."""
    scan, tooth = evaluation_set.dataset.load_test_scan(row), evaluation_set.dataset.teeth[row]
    try:
        pose = find_pose(scan, model.template, tooth.side, require_same_kind=False)
    except ScanError as error:
        raise RaydentError(f"{tooth.file}: {error}") from None
    point_count = max(EVALUATION_POINT_COUNT, model.pipeline.autoencoder.encoder_point_count)
    return AlignedScan(scan, pose, extract_crown(scan, pose, model.template, point_count, seed=row))


@torch.inference_mode()
def run_inference(
    system: EvaluatedSystem,
    teeth: Sequence[AlignedScan],
    direction: TranslationDirection,
    request: InferenceRequest,
) -> list[InferenceResult]:
    """Translate `teeth` in `direction`, as one batch."""
    model, pipeline = system.model, system.model.pipeline
    crowns = model.collate_crowns([tooth.crown for tooth in teeth])
    sources = targets = pipeline.encode_crowns(crowns)
    predictions: Sequence[ToothPrediction | None] = [None] * len(teeth)
    if system.has_outcome_range:
        plan = outcomes.TranslationPlan(*direction, sample_numbers=(1,) * request.has_sample)
        noise_keys = torch.tensor([tooth.noise_key for tooth in teeth])
        latents, flags = outcomes.bridge_outcomes(pipeline, plan, sources, noise_keys)
        maps_mm = outcomes.decode_outcomes(pipeline, crowns, sources, latents)
        pairs = zip(teeth, outcomes.split_outcomes(plan, maps_mm, flags.cpu().numpy()), strict=True)
        predictions = ranges = [ToothPrediction(model, plan, *pair) for pair in pairs]
        targets, translations = latents[:, 0], [each.apply_outcome() for each in ranges]
    else:
        if system.bridge:
            targets = system.bridge(sources, *direction)
            maps_mm = pipeline.decode_displacements(crowns, sources, targets)
        else:
            radii = crowns.radii.cpu().double().numpy()
            maps_mm = system.radial_filter(radii) * model.template.taper_weights
        translations = list(map(model.apply_displacement, teeth, maps_mm, strict=True))
    cycled: Sequence[Latents | None] = [None] * len(teeth)
    if system.bridge and request.has_cycle:
        cycled = system.bridge(targets, direction[1], direction[0]).split(1)
    outputs = teeth, translations, sources.split(1), targets.split(1), cycled, predictions
    return [InferenceResult(*fields) for fields in zip(*outputs, strict=True)]


@torch.inference_mode()
def decode_cloud(
    model: Model, result: InferenceResult, latent: Latents, points: FloatArray | None = None
) -> FloatArray:
    """Decode `latent` in the model's frame, at the point encodings of the tooth or of `points`."""
    crowns = model.collate_crowns([result.tooth.crown])
    queries = crowns.points if points is None else crowns.points.new_tensor(points[None])
    decoded = model.pipeline.autoencoder.decode_points(
        crowns._replace(points=queries[:, :EVALUATION_POINT_COUNT]), result.source_latent, latent
    )
    return decoded[0].cpu().numpy()


def sample_output_cloud(
    evaluation_set: EvaluationSet,
    system: EvaluatedSystem,
    result: InferenceResult,
    seed: int,
    uses_sample: bool = False,
) -> FloatArray:
    """Return the decoder output, or else the translated scan preprocessed like real teeth.

    With `uses_sample`, that scan is the tooth's sampled outcome if it has one, and not the median.
    """
    if system.uses_decoder_output:
        return decode_cloud(system.model, result, result.target_latent)
    template, (scan, pose) = evaluation_set.dataset.template, (result.tooth.scan, result.tooth.pose)
    if system.model.metadata.cohort.fingerprint != evaluation_set.dataset.cohort.fingerprint:
        pose = find_pose(scan, template, pose.side, require_same_kind=False)
    prediction = result.prediction if uses_sample else None
    translation = prediction.apply_outcome(1) if prediction else result.translation
    translated_scan = Surface(translation.vertices, scan.faces)
    return evaluation_set.sample_cloud(
        translated_scan, update_pose(translated_scan, pose, template), seed
    )

"""Translate the inputs of `Model`'s methods in memory, with the stages of `raydent translate`."""

from collections.abc import Iterator, Sequence
from itertools import batched, islice
from typing import TYPE_CHECKING

from raydent.geometry.surface import FloatArray
from raydent.model.change_prediction import ChangePrediction
from raydent.model.input_adapters import ToothInput, label_scan_errors
from raydent.model.scan_segmentation import SegmentedScan, segment_scan
from raydent.model.tooth_prediction import ToothPrediction
from raydent.model.translation_methods import TranslationRequest, warn_caller
from raydent.networks.batches import INFERENCE_BATCH_SIZE
from raydent.teeth.fdi import FdiNumber

if TYPE_CHECKING:
    from raydent.model.model import Model


def segment_inputs(
    model: Model, inputs: Sequence[ToothInput], tooth: FdiNumber | None
) -> Iterator[dict[ToothInput, SegmentedScan]]:
    """Register `inputs` in batches, which bound the memory. Raises a labelled `ScanError`."""
    model.resolve_side(tooth)
    for batch in batched(inputs, INFERENCE_BATCH_SIZE, strict=False):
        scans = {}
        for item in batch:
            with label_scan_errors(item.label):
                scans[item] = segment_scan(model, item.scan_file, tooth)
                scans[item].find_tooth_index(tooth)
        yield scans


def predict_inputs(
    model: Model, inputs: Sequence[ToothInput], request: TranslationRequest
) -> Iterator[tuple[SegmentedScan, list[ToothPrediction]]]:
    """Yield each of `inputs` with its teeth's predictions, and warn of a jaw's rejected teeth."""
    plan = model.plan_translation(request.to, request.source, request.sample_numbers, request.seed)
    if notice := model.directions.describe_extrapolation([plan]):
        warn_caller(notice)
    for scans in segment_inputs(model, inputs, request.tooth):
        aligned_scans = [aligned for scan in scans.values() for aligned in scan.aligned_scans]
        outcomes = iter(model.predict_outcomes(aligned_scans, plan))
        for item, segmented_scan in scans.items():
            scan_outcomes = list(islice(outcomes, len(segmented_scan.segments)))
            with label_scan_errors(item.label):
                scan, predictions = segmented_scan.attach_outcomes(model, plan, scan_outcomes)
                scan.find_tooth_index(request.tooth)
            for reason in scan.rejection_reasons:
                warn_caller(f"{item.label}: {reason}")
            yield scan, predictions


def describe_median(
    scan: SegmentedScan, predictions: Sequence[ToothPrediction], tooth: FdiNumber | None
) -> ChangePrediction[FloatArray]:
    """Return all vertices of `scan` in the median outcome, with the measurements of `tooth`."""
    index = scan.find_tooth_index(tooth)
    translations = [prediction.apply_outcome() for prediction in predictions]
    return ChangePrediction.from_record(
        predictions[index].measure_outcome(translations[index]).to_record(),
        mesh=scan.merge_vertices(translations),
        change_mm=scan.merge_changes_mm(translations),
    )

"""Response schemas, and assembly of a translated scan in the requested format."""

import base64
import json
from collections.abc import Sequence
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from raydent.geometry import rigid_transform
from raydent.geometry.surface import FloatArray
from raydent.model.change_prediction import ChangeFields, ChangeRecord
from raydent.model.model import AlignedScan, Model, Translation
from raydent.model.outcomes import ToothOutcomes
from raydent.model.tooth_prediction import ToothPrediction
from raydent.report.colormap import DEFAULT_LIMIT_MM, compute_shared_limit
from raydent.report.viewer import ViewerItem, build_viewer_data, format_change_summary
from raydent.serving.preprocessing import PreprocessedRequest
from raydent.serving.protocol import CHANGE_HEADER
from raydent.serving.sample_scan import get_default_source
from raydent.serving.settings import RequestLimits
from raydent.teeth.fdi import FdiNumber


class VersionedResponse(BaseModel):
    """The fields common to all model responses."""

    model_version: str
    notices: list[str]


class ModelInfoResponse(VersionedResponse):
    """The body of GET /model."""

    domains: list[str]
    ages: tuple[float, float] | None
    accepted_ages: tuple[float, float] | None  # `ages`, and the years that are extrapolated.
    by_age: bool  # The change is wear.
    has_outcome_range: bool  # /translate gives an interval, and accepts `outcome` and `sample`.
    default_source: str  # The domain or age of /sample.ply without `from`.
    limits: RequestLimits
    update_error: str | None  # Why the watched location's model is not the one being served.


class TranslationResponse(VersionedResponse):
    """The measured changes of one translation."""

    changes: list[ChangeRecord]  # One for each tooth, as in changes.csv.
    refused: list[str]  # Why a jaw's tooth was left unchanged, or that the selected one is missing.
    source_mismatches: list[int]  # The teeth in `refused` that an explicit `from` would translate.


def build_model_info(
    model: Model, version: str, limits: RequestLimits, update_error: str | None
) -> ModelInfoResponse:
    """Return the body of GET /model."""
    return ModelInfoResponse(
        model_version=version,
        notices=model.notices,
        domains=model.domains,
        ages=model.age_range,
        accepted_ages=model.directions.accepted_ages,
        by_age=model.pipeline.by_age,
        has_outcome_range=model.has_outcome_range,
        default_source=get_default_source(model),
        limits=limits,
        update_error=update_error,
    )


def build_translation_response(
    model: Model, version: str, request: PreprocessedRequest, outcomes: Sequence[ToothOutcomes]
) -> Response:
    """Apply the requested one of each tooth's `outcomes`, and serialize as `options.format`.

    Raises `TeethRejectedError` if every tooth contradicts the inferred source.
    """
    options = request.upload.options
    scan, predictions = request.segmented_scan.attach_outcomes(model, request.plan, outcomes)
    translations = [each.apply_outcome(options.sample or options.outcome) for each in predictions]
    rows = list(map(ToothPrediction.measure_outcome, predictions, translations, strict=True))
    extrapolation_notice = model.directions.describe_extrapolation([request.plan])
    payload = TranslationResponse(
        model_version=version,
        notices=[*model.notices, *filter(None, [extrapolation_notice])],
        changes=[row.to_record() for row in rows],
        refused=scan.rejection_reasons,
        source_mismatches=[
            r.tooth.number for r in scan.rejections if r.is_source_mismatch and r.tooth
        ],
    ).model_dump()
    if options.format == "json":
        return JSONResponse(payload)
    if options.format == "arrays":
        arrays_payload = {
            "chosen_index": scan.find_tooth_index(request.selected_tooth),
            "extrapolation": extrapolation_notice,
            "vertices_base64": _encode_array(scan.merge_vertices(translations)),
            "change_mm_base64": _encode_array(scan.merge_changes_mm(translations)),
        }
        return JSONResponse(payload | arrays_payload)
    content = scan.serialize_translations(translations)
    if options.format == "view":
        items = list(map(_build_viewer_item, scan.aligned_scans, translations, rows, strict=True))
        view_payload = {
            "viewer": build_viewer_data(items, _select_color_limit_mm(model, predictions)),
            "chosen_index": _find_tooth_index(predictions, request.selected_tooth),
            "file_base64": base64.b64encode(content).decode(),
        }
        return JSONResponse(payload | view_payload)
    encoded_filename = quote(request.upload.filename, safe="", errors="replace")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{encoded_filename}",
        CHANGE_HEADER: json.dumps(payload),
    }
    return Response(content, headers=headers, media_type="application/octet-stream")


def _encode_array(values: FloatArray) -> str:
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def _select_color_limit_mm(model: Model, predictions: Sequence[ToothPrediction]) -> float | None:
    """Return one limit for all outcomes and all ages, so that their colors are comparable."""
    if model.age_range:
        return DEFAULT_LIMIT_MM
    if not model.has_outcome_range:
        return None
    return compute_shared_limit(
        prediction.apply_outcome(outcome).change_mm
        for prediction in predictions
        for outcome in ("slow", "typical", "fast")
    )


def _find_tooth_index(
    predictions: Sequence[ToothPrediction], tooth: FdiNumber | None
) -> int | None:
    """Return the index of `tooth`: None if it was not translated, and 0 if it is None."""
    return next((i for i, each in enumerate(predictions) if tooth in (None, each.tooth)), None)


def _build_viewer_item(
    tooth: AlignedScan, translation: Translation, row: ChangeFields
) -> ViewerItem:
    pose = translation.pose
    transform = pose.transform
    if pose.side == "left":  # The pose mirrors a left tooth. Display it unmirrored.
        transform = transform * [[-1], [1], [1], [1]]
    volume, *heights = format_change_summary(translation.change).items()
    summary = dict([("Side", pose.side), volume])
    if row.volume_low_mm3 is not None:
        summary["80% interval"] = f"{row.volume_low_mm3:+.1f} to {row.volume_high_mm3:+.1f} mm³"
    summary |= dict(heights) | {"Crown scanned": f"{row.scanned_fraction:.0%}"}
    title = f"Tooth {row.tooth}" if row.tooth else "Measured change"
    translated_vertices = rigid_transform.transform_points(transform, translation.vertices)
    return ViewerItem(
        title,
        rigid_transform.transform_surface(transform, tooth.scan),
        translated_vertices,
        translation.change_mm,
        summary,
    )

"""Parse an upload, and register its teeth to the template for the encoder."""

from dataclasses import dataclass

from fastapi import HTTPException

from raydent.geometry.mesh_io import parse_scan
from raydent.geometry.surface import Surface
from raydent.model.model import Model
from raydent.model.outcomes import TranslationPlan
from raydent.model.scan_segmentation import SegmentedScan, segment_scan
from raydent.serving.settings import RequestLimits
from raydent.serving.upload import Upload
from raydent.teeth.fdi import FdiNumber

_MAX_FACES_PER_VERTEX = 3  # A closed mesh has 2.


@dataclass(frozen=True)
class PreprocessedRequest:
    """An upload with its options resolved and its teeth aligned."""

    upload: Upload
    plan: TranslationPlan
    segmented_scan: SegmentedScan
    selected_tooth: FdiNumber | None


def preprocess_upload(model: Model, upload: Upload, limits: RequestLimits) -> PreprocessedRequest:
    """Parse and align `upload`. Raises `RaydentError`, or HTTP 413 above `limits.vertices`."""
    options = upload.options
    if options.sample:
        model.require_outcome_range(f"sample={options.sample}")
    elif options.outcome != "typical":
        model.require_outcome_range(f"outcome={options.outcome}")
    sample_numbers = (options.sample,) if options.sample else ()
    plan = model.plan_translation(options.to, options.source, sample_numbers, options.seed)
    tooth = FdiNumber.from_text(options.tooth) if options.tooth else None
    scan_file = parse_scan(upload.scan, upload.filename, upload.labels)
    _check_surface_size(scan_file.surface, limits)
    return PreprocessedRequest(upload, plan, segment_scan(model, scan_file, tooth), tooth)


def _check_surface_size(surface: Surface, limits: RequestLimits) -> None:
    for name, count, limit in [
        ("vertices", len(surface.vertices), limits.vertices),
        ("faces", len(surface.faces), _MAX_FACES_PER_VERTEX * limits.vertices),
    ]:
        if count > limit:
            raise HTTPException(413, f"scan: has {count:,} {name}; the limit is {limit:,}")

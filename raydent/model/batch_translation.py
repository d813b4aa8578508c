"""Translate one batch of scan files. The driver, a local process and a Ray actor all run this."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from raydent.data.input_files import ScanContent, get_file_size, read_scan_content
from raydent.errors import ScanError, convert_to_scan_error
from raydent.geometry.mesh_io import parse_scan
from raydent.model.model import Model
from raydent.model.outcomes import ToothOutcomes, TranslationPlan
from raydent.model.output_names import get_label_name, get_sample_name
from raydent.model.scan_results import PlannedScan, ScanResult
from raydent.model.scan_segmentation import (
    SegmentedScan,
    TeethRejectedError,
    ToothRejection,
    segment_listed_teeth,
    segment_scan,
)
from raydent.model.translation_jobs import ScanJob
from raydent.storage.object_writer import ObjectWrite, ObjectWriter
from raydent.storage.s3_input import S3File
from raydent.storage.transaction import map_requests
from raydent.teeth.jaw import is_jaw

# A batch is held in memory until it is written. Both limits count the samples too.
_BATCH_SIZE = 32
_BATCH_BYTES = 64 * 2**20
_MAX_OUTPUT_BYTES = 2 * 10**9  # Of one scan and its samples, which are committed together.


@dataclass
class ScanBatch:
    """Scans that are translated together. `index` is unique in a run."""

    index: int
    scans: list[PlannedScan] = field(default_factory=list)


@dataclass
class BatchTranslator:
    """Translates batches on `device`. With `writer`, it also writes their outputs to S3."""

    model: Model
    device: str | None  # None leaves the model where it is.
    writer: ObjectWriter | None

    def __call__(self, batch: ScanBatch) -> list[ScanResult]:
        """Return one result per scan. Raises `RaydentError` if S3 or the device fails."""
        if self.device:
            self.model, self.device = self.model.move_to_device(self.device), None
        results = _translate_jobs(self.model, [scan.job for scan in batch.scans])
        return _upload_results(self.writer, batch, results) if self.writer else results


def split_batches(scans: Sequence[PlannedScan]) -> list[ScanBatch]:
    """Divide `scans`, in order, into batches of bounded size."""
    batches: list[ScanBatch] = []
    byte_count = file_count = 0
    for scan in scans:
        if not batches or file_count >= _BATCH_SIZE or byte_count > _BATCH_BYTES:
            batches.append(ScanBatch(len(batches)))
            byte_count = file_count = 0
        batches[-1].scans.append(scan)
        byte_count += _estimate_output_bytes(scan.job)
        file_count += 1 + len(scan.job.plan.sample_numbers)
    return batches


def _translate_jobs(model: Model, jobs: Sequence[ScanJob]) -> list[ScanResult]:
    results: dict[ScanJob, ScanResult] = {}
    segmented, labels = {}, {}
    for job, content in zip(jobs, _read_contents(jobs), strict=True):
        try:
            if isinstance(content, ScanError):
                raise content
            with convert_to_scan_error():
                segmented[job], labels[job] = _segment_teeth(model, job, content), content[1]
        except ScanError as error:
            results[job] = _reject_scan(job, error)
    outcomes = _predict_by_plan(model, segmented)
    for job, scan in segmented.items():
        try:
            with convert_to_scan_error():
                results[job] = _build_outputs(model, job, scan, labels[job], outcomes[job])
        except ScanError as error:
            results[job] = _reject_scan(job, error)
    return [results[job] for job in jobs]


def _read_contents(jobs: Sequence[ScanJob]) -> Iterator[ScanContent | ScanError]:
    is_remote = any(isinstance(job.scan.path, S3File) for job in jobs)
    return iter(map_requests(_read_content, jobs)) if is_remote else map(_read_content, jobs)


def _read_content(job: ScanJob) -> ScanContent | ScanError:
    if job.plan.sample_numbers and (size := _estimate_output_bytes(job)) > _MAX_OUTPUT_BYTES:
        return ScanError(
            f"would give {size / 1e9:.1f} GB with --samples={len(job.plan.sample_numbers)}; "
            f"the limit is {_MAX_OUTPUT_BYTES / 1e9:g} GB per scan"
        )
    try:
        with convert_to_scan_error():
            return read_scan_content(job.scan.path)
    except ScanError as error:
        return error


def _segment_teeth(model: Model, job: ScanJob, content: ScanContent) -> SegmentedScan:
    file = parse_scan(content[0], job.scan.path.name, content[1])
    if job.listed_teeth:
        return segment_listed_teeth(model, file, job.listed_teeth)
    return segment_scan(model, file, job.tooth)


def _reject_scan(job: ScanJob, error: ScanError) -> ScanResult:
    if isinstance(error, TeethRejectedError):
        return ScanResult(job.scan.output_name, rejections=list(error.rejections))
    return ScanResult(job.scan.output_name, rejections=[ToothRejection(None, str(error))])


def _predict_by_plan(
    model: Model, segmented: Mapping[ScanJob, SegmentedScan]
) -> dict[ScanJob, list[ToothOutcomes]]:
    """Run the networks once for each distinct plan."""
    jobs_by_plan: dict[TranslationPlan, list[ScanJob]] = defaultdict(list)
    for job in segmented:
        jobs_by_plan[job.plan].append(job)
    outcomes: dict[ScanJob, list[ToothOutcomes]] = {}
    for plan, jobs in jobs_by_plan.items():
        teeth = [tooth for job in jobs for tooth in segmented[job].aligned_scans]
        results = iter(model.predict_outcomes(teeth, plan))
        outcomes |= {job: [next(results) for _ in segmented[job].segments] for job in jobs}
    return outcomes


def _build_outputs(
    model: Model,
    job: ScanJob,
    scan: SegmentedScan,
    labels: bytes | None,
    outcomes: Sequence[ToothOutcomes],
) -> ScanResult:
    scan, predictions = scan.attach_outcomes(model, job.plan, outcomes)
    contents = {}
    for number in (None, *job.plan.sample_numbers):
        contents[get_sample_name(job.scan.output_name, number)] = scan.serialize_translations(
            [p.apply_outcome(number or "typical") for p in predictions]
        )
        if labels and is_jaw(scan.scan_file):
            contents[get_sample_name(get_label_name(job.scan), number)] = labels
    rows = [p.measure_outcome(p.apply_outcome()).to_record() for p in predictions]
    return ScanResult(job.scan.output_name, rows, list(scan.rejections), contents)


def _upload_results(
    writer: ObjectWriter, batch: ScanBatch, results: Sequence[ScanResult]
) -> list[ScanResult]:
    """Write the contents of `results`, and replace them with their records."""
    writes = {}
    for scan, result in zip(batch.scans, results, strict=True):
        for name, fields in scan.list_record_fields(result).items():
            writes[name] = ObjectWrite(scan.steps[name], result.contents[name], fields)
    records = writer.write_objects(batch.index, writes) if writes else {}

    def attach_records(result: ScanResult) -> ScanResult:
        written = [records[name] for name in result.contents if name in records]
        if conflict := next((name for name in result.contents if name not in records), None):
            reason = f"{writer.store}/{conflict} was modified while raydent was writing it; move it"
            written = [record.model_copy(update={"details": None}) for record in written]
            result = ScanResult(result.output_name, rejections=[ToothRejection(None, reason)])
        return replace(result, contents={}, records=written)

    return list(map(attach_records, results))


def _estimate_output_bytes(job: ScanJob) -> int:
    return get_file_size(job.scan.path) * (1 + len(job.plan.sample_numbers))

"""Translate scan files into a directory or an S3 prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

from raydent.data.input_files import open_input
from raydent.model.batch_translation import BatchTranslator, split_batches
from raydent.model.change_prediction import ChangeRecord
from raydent.model.model import Model
from raydent.model.output_directory import TranslationOutput, open_translation_output
from raydent.model.scan_discovery import find_scans
from raydent.model.scan_results import PlannedScan, ScanResult
from raydent.model.translation_jobs import RejectedScan, ScanJob, TranslateOptions, plan_jobs
from raydent.parallel import WorkerPoolFactory, open_process_pool
from raydent.progress import print_message, track_progress
from raydent.records import compute_digest
from raydent.storage import Location


def translate_files(
    model: Model,
    locations: Sequence[Location],
    output_location: Location,
    options: TranslateOptions,
    open_workers: WorkerPoolFactory = open_process_pool,
    device: str | None = None,
) -> tuple[list[ChangeRecord], list[RejectedScan]]:
    """Translate each scan in `locations`, which are files, directories or S3 URIs.

    The workers of `open_workers` move `model` to `device`, unless that is None. Scans whose outputs
    are finished are skipped. Returns the rows of changes.csv, one for each tooth, and the
    rejections. Raises `RaydentError` if `options` or its manifest is invalid, or if S3 fails.
    """
    options.validate_for_model(model)
    arguments = list(map(open_input, locations))
    scans = find_scans(arguments, output_location)
    jobs, rejections = plan_jobs(model, scans, arguments, options)
    if notice := model.directions.describe_extrapolation(job.plan for job in jobs):
        print_message(notice)
    weights_digest = model.compute_weights_digest()
    build_digest = compute_digest(f"{version('raydent')} {model.metadata.model_dump_json()}")

    def describe_job(job: ScanJob) -> tuple[str, str]:
        direction = [*map(model.format_domain_or_age, (job.plan.source, job.plan.target))]
        variant = build_digest + " checked" * job.plan.checks_source
        return repr((weights_digest, direction, job.listed_teeth or job.tooth)), variant

    with open_translation_output(output_location, scans, options) as output:
        pending, finished, conflicts = output.plan_outputs(jobs, describe_job)
        if finished:
            print_message(f"Skipping scans that are already translated: {len(finished)}")
        translator = BatchTranslator(model, device, output.writer)
        results = {result.output_name: result for result in finished}
        for result in _run_batches(translator, pending, output, open_workers):
            results[result.output_name] = result
        rows: list[ChangeRecord] = []
        rejections += conflicts
        for scan in output.scans:
            result = results[scan.output_name]
            rows += ({"file": scan.output_name, **row} for row in result.rows)
            rejections += (RejectedScan(scan.path, r.reason, r.tooth) for r in result.rejections)
        output.update_rejected_table(scans, rejections)
    return rows, rejections


def _run_batches(
    translator: BatchTranslator,
    scans: Sequence[PlannedScan],
    output: TranslationOutput,
    open_workers: WorkerPoolFactory,
) -> Iterator[ScanResult]:
    """Yield the results of `scans` in any order, without their files, once those are written."""
    if not scans:
        return
    batches = split_batches(scans)
    file_count = sum(1 + len(scan.job.plan.sample_numbers) for scan in scans)
    with open_workers([scan.job.scan.path for scan in scans]) as map_items:

        def write_results() -> Iterator[ScanResult]:
            for results in map_items(translator, batches, file_count):
                output.add_results(results)
                yield from (replace(result, contents={}, records=[]) for result in results)

        yield from track_progress(write_results(), "Translating", len(scans))

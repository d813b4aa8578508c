"""Resolve the options of `translate`, and a manifest's rows, into one job per scan."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from raydent.data.input_files import InputDirectory, InputFile
from raydent.data.manifest import ManifestEntry, read_scan_details
from raydent.data.path_resolver import ScanListResolver
from raydent.errors import RaydentError
from raydent.model.manifest_source import resolve_source
from raydent.model.model import Model
from raydent.model.outcomes import TranslationPlan
from raydent.model.scan_discovery import ScanInput
from raydent.model.translation_methods import list_sample_numbers
from raydent.progress import print_message
from raydent.storage.s3_input import S3Directory
from raydent.teeth.fdi import FdiNumber

_MAX_NAMED_ROWS = 20
_SIDES = ("right", "left")


@dataclass(frozen=True)
class TranslateOptions:
    """The options of `raydent translate`. `source` is `--from`."""

    to: str | None = None
    source: str | None = None
    years: float | None = None
    tooth: FdiNumber | None = None
    manifest: InputFile | None = None
    sample_count: int | None = None
    seed: int = 0
    overwrite: bool = False

    def validate_for_model(self, model: Model) -> None:
        """Raise `RaydentError` for an invalid option, before any scan is read."""
        model.resolve_side(self.tooth)
        if self.sample_count is not None:
            list_sample_numbers(self.sample_count, "--samples")
            model.require_outcome_range(f"--samples={self.sample_count}")
        if self.source is not None and self.manifest:
            raise RaydentError(
                f"--from={self.source} and --manifest both give the source; pass only one"
            )
        if self.years is not None:
            self._validate_years(model, self.years)
        elif self.to is None:
            raise RaydentError("--to is required" + ", or --years" * bool(model.age_range))
        else:
            self.create_plan(model, self.to if self.manifest else self.source)

    def create_plan(self, model: Model, source: str | float | None) -> TranslationPlan:
        """Return the plan of a scan of the domain or age `source`. Raises `RaydentError`."""
        target: str | float | None = self.to
        if target is None:
            assert source is not None and self.years is not None
            age = model.resolve_direction(source, source)[0]
            target = round(age + self.years, 6)
            try:
                model.resolve_direction(target, source)
            except RaydentError as error:
                raise RaydentError(f"--years={self.years:g} from {age:g} gives {error}") from None
        numbers = list_sample_numbers(self.sample_count, "--samples") if self.sample_count else ()
        return model.plan_translation(target, source, numbers, self.seed)

    def _validate_years(self, model: Model, years: float) -> None:
        option = f"--years={years:g}"
        if self.to is not None:
            raise RaydentError(f"{option} and --to={self.to} both give the target; pass only one")
        if not model.age_range:
            raise RaydentError(
                f"{option} needs an age model, but this one has the domains "
                f"{', '.join(model.domains)}; pass --to, or train with --translator age"
            )
        if not math.isfinite(years):
            raise RaydentError(f"{option} is not a finite number")
        if self.source is None and not self.manifest:
            raise RaydentError(f"{option} needs each scan's age; pass --from or --manifest")


@dataclass(frozen=True)
class ScanJob:
    """One scan to translate."""

    scan: ScanInput
    plan: TranslationPlan
    tooth: FdiNumber | None  # From --tooth: a single tooth's number, or both sides of a jaw.
    listed_teeth: tuple[FdiNumber, ...] = ()  # From the manifest. They replace `tooth`.


@dataclass(frozen=True)
class RejectedScan:
    """An input, or one of its teeth, that was not translated."""

    path: InputFile
    reason: str
    tooth: FdiNumber | None = None


def plan_jobs(
    model: Model,
    scans: Sequence[ScanInput],
    arguments: Sequence[InputFile | InputDirectory],
    options: TranslateOptions,
) -> tuple[list[ScanJob], list[RejectedScan]]:
    """Return the jobs for `scans`, found in `arguments`, and what the manifest does not allow.

    Prints the manifest's rows that match no scan. Raises `RaydentError` if no row matches one.
    """
    if options.manifest is None:
        plan = options.create_plan(model, options.source)
        return [ScanJob(scan, plan, options.tooth) for scan in scans], []
    entries_by_path = _match_entries(options.manifest, scans, arguments)
    jobs, rejections = [], []
    for scan in scans:
        entries = [_check_entry(model, entry, options) for entry in entries_by_path[str(scan.path)]]
        if reason := _find_conflict(entries, options.manifest):
            rejections.append(RejectedScan(scan.path, reason))
            continue
        for entry in entries:
            if entry.rejection_reason:
                prefix = f"tooth {entry.tooth}: " * (len(entries) > 1)
                reason = prefix + entry.rejection_reason
                rejections.append(RejectedScan(scan.path, reason, entry.tooth))
        if usable_entries := [entry for entry in entries if not entry.rejection_reason]:
            plan = options.create_plan(model, resolve_source(model, usable_entries[0]))
            teeth = sorted((e.tooth for e in usable_entries if e.tooth), key=str)
            jobs.append(ScanJob(scan, plan, options.tooth, tuple(teeth)))
    return jobs, rejections


def _match_entries(
    manifest: InputFile, scans: Sequence[ScanInput], arguments: Sequence[InputFile | InputDirectory]
) -> dict[str, list[ManifestEntry]]:
    """Return the distinct entries of each scan, by its path."""
    roots: list[InputDirectory] = [
        argument
        for argument in arguments
        if isinstance(argument, S3Directory) or (isinstance(argument, Path) and argument.is_dir())
    ]
    roots = roots or [manifest.parent]
    resolver = ScanListResolver([scan.path for scan in scans], roots)
    problems: dict[str, str] = {}

    def resolve_path(text: str) -> tuple[str, str | None]:
        path, problem = resolver.resolve_path(text)
        if problem:
            problems[text] = f"{text!r} {problem}"
        return ("" if problem else path), problem

    entries_by_path = defaultdict(list)
    for entry in dict.fromkeys(read_scan_details(manifest, resolve_path)):
        if entry.file:
            entries_by_path[entry.file].append(entry)
    summary = "; ".join(list(problems.values())[: _MAX_NAMED_ROWS if entries_by_path else 1])
    if not entries_by_path:
        raise RaydentError(f"{manifest}: names none of the scans: {summary or 'it has no rows'}")
    if problems:
        omitted_count = len(problems) - _MAX_NAMED_ROWS
        suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
        print_message(f"Warning: {manifest}: unused rows: {summary}{suffix}")
    return entries_by_path


def _check_entry(model: Model, entry: ManifestEntry, options: TranslateOptions) -> ManifestEntry:
    """Return `entry`, with a rejection reason if `model` cannot translate it with `options`."""
    if entry.rejection_reason:
        return entry
    try:
        if options.tooth and entry.tooth not in (None, *map(options.tooth.to_side, _SIDES)):
            raise RaydentError(f"is tooth {entry.tooth}, but --tooth is {options.tooth}")
        model.resolve_side(entry.tooth)
        options.create_plan(model, resolve_source(model, entry))
    except RaydentError as error:
        return replace(entry, rejection_reason=str(error))
    return entry


def _find_conflict(entries: Sequence[ManifestEntry], manifest: InputFile) -> str | None:
    """A scan needs one row, or one row per tooth with the same age and group."""
    if not entries:
        return f"has no row in {manifest}"
    teeth = {entry.tooth for entry in entries} - {None}
    sources = {(entry.age, entry.domain) for entry in entries if not entry.rejection_reason}
    if len(entries) > 1 and (len(teeth) < len(entries) or len(sources) > 1):
        return f"is listed more than once in {manifest}, with different details"
    return None

"""The directory that `translate` writes: translated scans, their labels, and the two tables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from raydent.data.input_files import compute_content_id
from raydent.errors import RaydentError
from raydent.model.change_prediction import ChangeRecord
from raydent.model.change_table import CHANGES_FILE_NAME, REJECTED_FILE_NAME, ChangeTable
from raydent.model.output_names import OutputNameRegistry, get_sample_name, list_input_files
from raydent.model.scan_discovery import ScanInput
from raydent.model.scan_results import PlannedScan, ScanResult
from raydent.model.translation_jobs import RejectedScan, ScanJob, TranslateOptions
from raydent.model.translation_methods import MAX_SAMPLE_COUNT
from raydent.records import compute_digest
from raydent.storage import Location, open_output
from raydent.storage.output import Output
from raydent.storage.ownership import OutputConflictError

_TABLE_NAMES = (CHANGES_FILE_NAME, REJECTED_FILE_NAME)


class TranslationOutput:
    """Writes to a locked output directory. `open_translation_output` creates one."""

    def __init__(self, output: Output) -> None:
        self._output = output
        # On S3 the workers write the scans, and this class only their records.
        self.writer = output.writer
        self._scans: dict[str, PlannedScan] = {}  # These mappings are by the name of the median.
        self._stale_samples: dict[str, list[str]] = {}
        self._rows: dict[str, list[ChangeRecord]] = {}
        self._pending_removals: list[str] = []

    @property
    def scans(self) -> list[ScanInput]:
        """The scans that `plan_outputs` accepted, in order."""
        return [scan.job.scan for scan in self._scans.values()]

    def plan_outputs(
        self, jobs: Sequence[ScanJob], describe_job: Callable[[ScanJob], tuple[str, str]]
    ) -> tuple[list[PlannedScan], list[ScanResult], list[RejectedScan]]:
        """Return the jobs to run, the results of finished ones, and a rejection for each other.

        `describe_job` returns the model, direction and teeth, and `PlannedScan.variant`. With the
        scan's content, and the seed for a sample, the first decides whether an existing output is
        that of the same job.
        """
        policy, rejections = self._output.policy, []
        if self.writer:
            policy = replace(policy, etags=self.writer.store.list_etags())
        names = OutputNameRegistry(self._output.store, _TABLE_NAMES)
        for job in jobs:
            description, variant = describe_job(job)
            digests = _compute_digests(job, description)
            try:
                for name in digests:
                    names.require_available(name)
                steps = {name: policy.plan_write(name, digest) for name, digest in digests.items()}
            except OutputConflictError as error:
                rejections.append(RejectedScan(job.scan.path, str(error)))
                continue
            names.register_names(digests, job.scan.path)
            self._scans[job.scan.output_name] = PlannedScan(job, steps, digests, variant)
        pending, finished = [], []
        for name, scan in self._scans.items():
            if policy.overwrite:
                self._stale_samples[name] = [
                    n for n in self._find_stale_samples(scan) if n not in names
                ]
            if result := scan.find_finished_result(self._output.records):
                finished.append(result)
            else:
                pending.append(scan)
        self.add_results(finished)
        return pending, finished, rejections

    def add_results(self, results: Sequence[ScanResult]) -> None:
        """Write the files that `results` still hold, and keep their rows for changes.csv."""
        contents: dict[str, bytes] = {}
        record_fields: dict[str, dict[str, object]] = {}
        for result in results:
            contents |= result.contents
            record_fields |= self._scans[result.output_name].list_record_fields(result)
            self._output.records |= {record.name: record for record in result.records}
        rows = {result.output_name: result.rows for result in results if result.rows}
        removals = [name for median in rows for name in self._stale_samples.get(median, ())]
        if contents:
            self._output.write_files(contents, record_fields=record_fields, removals=removals)
        else:
            self._pending_removals += removals
        self._rows |= rows
        if self.writer:
            self.writer.store.verify_lease()

    def update_change_table(self) -> None:
        """Write this run's rows to changes.csv, and those that a killed run left in the ledger."""
        records = self._output.records
        pending = {name: record.details for name, record in records.items() if record.details}
        rows = {name: details for name, details in pending.items() if name not in self._rows}
        rows |= {name: self._rows[name] for name in self._scans if name in self._rows}
        if rows:
            table = read_change_table(self._output) or ChangeTable()
            self._write_table(CHANGES_FILE_NAME, table, rows, self._pending_removals)
            records |= {
                name: records[name].model_copy(update={"details": None})
                for name in pending
                if name in records
            }

    def update_rejected_table(
        self, scans: Sequence[ScanInput], rejections: Sequence[RejectedScan]
    ) -> None:
        """Replace the rows of `scans` in rejected.csv, which the first rejection creates."""
        names = {scan.path: scan.output_name for scan in scans}
        rows: dict[str, list[ChangeRecord]] = {name: [] for name in names.values()}
        for rejection in rejections:
            row: ChangeRecord = {"tooth": rejection.tooth, "rejection_reason": rejection.reason}
            rows[names[rejection.path]].append(row)
        table = read_change_table(self._output, REJECTED_FILE_NAME) or ChangeTable()
        if rejections or table.select_listed_files(rows):
            self._write_table(REJECTED_FILE_NAME, table, rows)

    def _write_table(
        self,
        name: str,
        table: ChangeTable,
        rows: dict[str, list[ChangeRecord]],
        removals: Sequence[str] = (),
    ) -> None:
        """The user's cells are carried over, and an edited file is also kept as a backup."""
        table.update_rows(rows)
        self._output.write_files({name: table.serialize()}, overwrite=True, removals=removals)

    def _find_stale_samples(self, scan: PlannedScan) -> Iterator[str]:
        """Yield the scan's earlier samples of another job or, if it samples, of another seed."""
        plan = scan.job.plan
        for name in list_input_files(scan.job.scan):
            for number in range(1, MAX_SAMPLE_COUNT + 1):
                if (record := self._output.records.get(get_sample_name(name, number))) is None:
                    break
                digest, _, seed = record.job.partition(" seed=")
                has_other_seed = plan.sample_numbers and seed != str(plan.seed)
                if seed and (digest != scan.digests.get(name) or has_other_seed):
                    yield record.name


@contextmanager
def open_translation_output(
    location: Location, scans: Sequence[ScanInput], options: TranslateOptions
) -> Iterator[TranslationOutput]:
    """Lock `location` for translations of `scans`, and update changes.csv on exit."""

    def recognize_outputs() -> dict[str, bool]:
        """Without a ledger, changes.csv names the earlier outputs but cannot verify them."""
        names = [name for name in _TABLE_NAMES if read_change_table(output, name)]
        table = read_change_table(output) or ChangeTable()
        listed = table.select_listed_files(scan.output_name for scan in scans)
        names += (
            get_sample_name(name, number)
            for scan in scans
            if scan.output_name in listed
            for name in list_input_files(scan)
            for number in range(1 + (options.sample_count or 0))
        )
        return dict.fromkeys(names, False)

    sources = [path for scan in scans for path in list_input_files(scan).values()]
    with open_output(
        location,
        "translate",
        sources=[*sources, *filter(None, [options.manifest])],
        overwrite=options.overwrite,
        recognize_outputs=recognize_outputs,
    ) as output:
        output.require_replaceable(n for n in _TABLE_NAMES if not read_change_table(output, n))
        translation_output = TranslationOutput(output)
        try:
            yield translation_output
        except BaseException:
            with suppress(OSError, RaydentError):  # On a full disk, the next run adds the rows.
                translation_output.update_change_table()
            raise
        translation_output.update_change_table()


def read_change_table(output: Output, name: str = CHANGES_FILE_NAME) -> ChangeTable | None:
    """Return the table `name` in `output`, or None if it is missing or has other columns."""
    with suppress(IsADirectoryError):
        return ChangeTable.parse(output.store.read_blob(name) or b"", name)
    return None


def _compute_digests(job: ScanJob, description: str) -> dict[str, str]:
    """Return the ledger's `job` for each output of `job`, by name."""
    files = list_input_files(job.scan)
    digest = compute_digest(repr((description, [*map(compute_content_id, files.values())])))
    digests = dict.fromkeys(files, digest)
    for number in job.plan.sample_numbers:
        names = (get_sample_name(name, number) for name in files)
        digests |= dict.fromkeys(names, f"{digest} seed={job.plan.seed}")
    return digests

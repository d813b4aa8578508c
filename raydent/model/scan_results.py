"""What a worker is given for one scan, and what it returns."""

from dataclasses import dataclass, field
from typing import Any, Self

from raydent.model.change_prediction import ChangeRecord
from raydent.model.scan_segmentation import ToothRejection
from raydent.model.translation_jobs import ScanJob
from raydent.storage.file_records import FileRecord
from raydent.storage.transaction import TransactionStep
from raydent.teeth.fdi import FdiNumber


@dataclass(frozen=True)
class ScanResult:
    """The table rows of one scan, and its output files until they are written."""

    output_name: str
    rows: list[ChangeRecord] = field(default_factory=list)
    rejections: list[ToothRejection] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)  # By output name.
    records: list[FileRecord] = field(default_factory=list)  # Of the objects that a worker wrote.

    @classmethod
    def from_record(cls, record: FileRecord) -> Self:
        """Return the result that `PlannedScan.list_record_fields` stored in `record`."""
        rejections = [
            ToothRejection(FdiNumber(number) if number else None, reason)
            for number, reason in record.result["rejections"]
        ]
        return cls(record.name, record.result["rows"], rejections)


@dataclass(frozen=True)
class PlannedScan:
    """A job whose outputs may be written. Both mappings are by output name."""

    job: ScanJob
    steps: dict[str, TransactionStep]
    digests: dict[str, str]  # The records' `job`, which decides what may be replaced.
    variant: str  # What else the result depends on. Another variant is replaced, not skipped.

    def list_record_fields(self, result: ScanResult) -> dict[str, dict[str, Any]]:
        """Return the fields of the record of each file in `result`. The median's hold its rows."""
        fields: dict[str, dict[str, Any]] = {
            name: {"job": self.digests[name], "result": {"variant": self.variant}}
            for name in result.contents
        }
        if median := fields.get(result.output_name):
            median["details"] = result.rows
            median["result"] |= {
                "rows": result.rows,
                "rejections": [[r.tooth and r.tooth.number, r.reason] for r in result.rejections],
                "has_labels": len(fields) > 1 + len(self.job.plan.sample_numbers),
            }
        return fields

    def find_finished_result(self, records: dict[str, FileRecord]) -> ScanResult | None:
        """Return the stored result if every output exists unchanged and is that of this job."""
        median = records.get(self.job.scan.output_name)
        if median is None or not self._is_current(median):
            return None
        # A JSON file beside a single tooth is not copied.
        names = (n for n in self.steps if median.result["has_labels"] or not n.endswith(".json"))
        is_finished = all(name in records and self._is_current(records[name]) for name in names)
        return ScanResult.from_record(median) if is_finished else None

    def _is_current(self, record: FileRecord) -> bool:
        return (
            self.steps[record.name].previous_checksum == record.checksum
            and record.job == self.digests[record.name]
            and isinstance(record.result, dict)
            and record.result.get("variant") == self.variant
        )

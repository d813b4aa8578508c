"""The output directory of `evaluate` and `reproduce`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raydent.data.dataset import Dataset
from raydent.evaluation.scoring import EvaluationResults
from raydent.evaluation.systems import ABLATED_SYSTEM_NAME
from raydent.report.evaluation import write_report
from raydent.storage import open_output

_COMMAND = "evaluate"  # `reproduce` writes the same files, so each may replace the other's.
_METRICS_FILENAME, _REPORT_FILENAME = "metrics.json", "report.html"


@dataclass(frozen=True)
class EvaluationReport:
    """The outcome of an evaluation."""

    metrics: dict[str, Any]  # The content of metrics.json.
    report_path: Path


def publish_evaluation(
    compute_results: Callable[[], EvaluationResults],
    dataset: Dataset,
    output_directory: Path,
    *,
    model_name: str = "",
    dataset_name: str = "",
) -> EvaluationReport:
    """Check `output_directory`, call `compute_results`, and write the results."""
    with open_output(output_directory, _COMMAND, sources=[dataset.path / "radii.f32"]) as output:
        previous_files = [
            name for name, record in output.records.items() if record.command == _COMMAND
        ]
        output.require_replaceable({_METRICS_FILENAME, _REPORT_FILENAME, *previous_files})
        results = compute_results()
        with output.stage_files() as directory:
            metrics = json.dumps(_add_released_names(results.metrics), indent=1, allow_nan=False)
            (directory / _METRICS_FILENAME).write_bytes(metrics.encode())
            write_report(results, directory, model_name=model_name, dataset_name=dataset_name)
    return EvaluationReport(json.loads(metrics), output_directory / _REPORT_FILENAME)


def _add_released_names(metrics: dict[str, Any]) -> dict[str, Any]:
    """Repeat the system without networks under its name in version 0.2.0, which scripts read."""
    systems = metrics["systems"]
    return metrics | {"systems": systems | {"Gaussian part alone": systems[ABLATED_SYSTEM_NAME]}}

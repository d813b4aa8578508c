"""The tables of an evaluation, from the content of metrics.json."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from raydent.evaluation.evaluator import CYCLE_TOOTH_COUNT
from raydent.model.model import SIMULATED_NOTICE
from raydent.report.table_formats import ReportColumn, ReportRow, ReportTable

MetricsMapping = Mapping[str, Any]


_GROUND_TRUTH_COLUMNS = [
    ReportColumn("error", "Error"),
    ReportColumn(
        "elsewhere_mm", "Error on unchanged vertices, mm", digits=3, csv_header="Elsewhere, mm"
    ),
]
_SET_METRIC_COLUMNS = [
    ReportColumn(f"{score}_{distance}", f"{title} {distance.upper()}{unit}", 100, digits)
    for score, title, unit, digits in (
        ("mmd", "MMD", " x100", 2),
        ("cov", "COV", ", %", 1),
        ("nna", "1-NNA", ", %", 1),
    )
    for distance in ("cd", "emd")
]
_CLASSIFIER_COLUMNS = [
    ReportColumn(
        "accuracy", "Classifier accuracy, %", 100, 1, csv_header="Taken for the target, %"
    ),
    ReportColumn(
        "own_source", "Source retrieval, %", 100, 1, csv_header="Nearest source is its own, %"
    ),
    ReportColumn("own_source_sample", "Source retrieval of one sample, %", 100, 1),
]
_INTERVAL_COLUMNS = [
    ReportColumn("interval_coverage", "Contains the true change, %", 100, 1),
    ReportColumn("interval_width_mm3", "Width, mm³", digits=1, csv_header="Width, mm3"),
]
_SOURCE_CHECK_COLUMNS = [
    ReportColumn("rejected_source", "Source teeth rejected, %", 100, 1),
    ReportColumn("rejected_target", "Target teeth rejected, %", 100, 1),
]
_LATENT_COLUMNS = [
    ReportColumn("latent_mm", "Latent alone, mm", digits=3),
    ReportColumn("latent_p99_mm", "Latent alone, 99th percentile, mm", digits=3),
]
_TASK_TITLES = {"attachment": "Removing an attachment", "chip": "Restoring a chipped cusp"}


def _build_distance_columns(prefix: str, title: str, digits: int) -> list[ReportColumn]:
    return [
        ReportColumn(f"{prefix}_cd", "CD x100", 100, 3),
        ReportColumn(f"{prefix}_emd", "EMD x100", 100, 2),
        ReportColumn(f"{prefix}_mm", title, digits=digits),
    ]


def build_tables(metrics: MetricsMapping, footnote: str = "") -> list[ReportTable]:
    """Return the non-empty tables for `metrics`, the content of metrics.json."""
    systems = metrics["systems"]
    sampling_note = "".join(
        f" {name} has a range of outcomes, so it is scored here on one sample per tooth; every "
        "other row, and its other scores, use the median outcome."
        for name in metrics.get("sampled_systems", [])
    )
    tables = [
        _build_table(
            "truth",
            "Against ground truth",
            "Error is the changed vertices' distance to the true surface, relative to doing "
            "nothing. The error on unchanged vertices is their mean distance to it. Lower is "
            "better. The error stays high if a tooth does not show where it changes. Mean shift "
            "and Without networks use the model's registration step, and no neural network.",
            _GROUND_TRUTH_COLUMNS,
            systems,
        ),
        _build_table(
            "interval",
            "The 80% interval of the volume change",
            "A calibrated interval contains the true change for 80% of teeth.",
            _INTERVAL_COLUMNS,
            systems,
        ),
        _build_table(
            "repeat_visits",
            "Against later scans of the same teeth",
            "The same measures, with a test patient's later scan as ground truth.",
            _GROUND_TRUTH_COLUMNS,
            metrics["repeat_visits"],
        ),
        _build_table(
            "translation",
            "Similarity to the target domain",
            "Translated teeth against the target's test teeth. Closer to the row of real teeth is "
            "better: that row is the oracle, the target's training teeth against its test teeth."
            + sampling_note,
            _SET_METRIC_COLUMNS,
            systems,
        ),
        _build_table(
            "classifier",
            "Classifier accuracy and source retrieval",
            "Classifier accuracy is the fraction of translated teeth that PointNet++ assigns to "
            "the target; for real teeth, its accuracy on the target's test teeth. Source retrieval "
            "is the fraction whose nearest source tooth by Chamfer distance is the correct one. "
            "Where there is ground truth, its own rate, in the row True pairs, is the ideal.",
            _CLASSIFIER_COLUMNS,
            systems,
        ),
        _build_table(
            "source_check",
            "The check of the source domain",
            "Without --from, translate rejects a tooth that is classified as the target domain. "
            "Ideally it rejects no source tooth and every target tooth.",
            _SOURCE_CHECK_COLUMNS,
            systems,
        ),
        _build_table(
            "reconstruction",
            "Reconstruction",
            "The sampling floor is the distance between two samples of one surface. A network can "
            "score below it by copying its input points, so use the distance to the surface. "
            "Latent alone is that distance when the decoder receives none of the scan's points.",
            [*_build_distance_columns("reconstruction", "To the surface, mm", 3), *_LATENT_COLUMNS],
            _group_by_source(metrics),
        ),
        _build_table(
            "cycle",
            "Cycle consistency",
            "A latent is decoded after a round trip, and compared with its reconstruction, for at "
            f"most {CYCLE_TOOTH_COUNT} teeth per direction.",
            _build_distance_columns("cycle", "Mean shift of a point, mm", 5),
            systems,
        ),
    ]
    return [replace(table, footnote=footnote) for table in tables if table.rows]


def build_task_table(name: str, metrics: MetricsMapping) -> ReportTable:
    """Return the table of the simulated task `name`, for its entry of `tasks` in metrics.json."""
    caption = (
        f"A separate model, trained on {metrics['training_teeth']} unpaired simulated teeth, "
        f"against the ground truth of {metrics['test_teeth_a_domain']} others."
    )
    table = _build_table(
        name, _TASK_TITLES[name], caption, _GROUND_TRUTH_COLUMNS, metrics["systems"]
    )
    return replace(table, footnote=SIMULATED_NOTICE)


def _group_by_source(metrics: MetricsMapping) -> MetricsMapping:
    """Regroup by source domain, because reconstruction does not depend on the target."""
    sources = {name: direction["source"] for name, direction in metrics["directions"].items()}
    floor = {
        group: {f"reconstruction_{key}": value for key, value in scores.items()}
        for group, scores in metrics["sampling_floor"].items()
    }
    return {
        system: {sources.get(group, group): scores for group, scores in groups.items()}
        for system, groups in metrics["systems"].items()
    } | {"Sampling floor": floor}


def _build_table(
    name: str, title: str, caption: str, columns: list[ReportColumn], systems: MetricsMapping
) -> ReportTable:
    groups = dict.fromkeys(group for system_metrics in systems.values() for group in system_metrics)
    rows = [
        ReportRow(
            system,
            group,
            [
                column.format_estimate(system_metrics[group][column.key])
                if column.key in system_metrics[group]
                else None
                for column in columns
            ],
        )
        for group in groups
        for system, system_metrics in systems.items()
        if group in system_metrics
    ]
    return ReportTable(name, title, caption, columns, [row for row in rows if any(row.cells)])

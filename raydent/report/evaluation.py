"""Write an evaluation's page, with its figures and tables as files beside it."""

import base64
import re
from datetime import date
from pathlib import Path

from raydent.evaluation.examples import ReportExample
from raydent.evaluation.scoring import DEFAULT_SYSTEM_NAME, EvaluationResults
from raydent.model.model import SIMULATED_NOTICE
from raydent.report.colormap import compute_shared_limit
from raydent.report.figures import find_example_view, plot_age_histogram, plot_translation_steps
from raydent.report.html_pages import render_page
from raydent.report.tables import build_tables, build_task_table
from raydent.report.verdict import compute_verdict
from raydent.report.viewer import ViewerItem, build_viewer_data, format_change_summary


def write_report(
    results: EvaluationResults,
    output_directory: Path,
    *,
    model_name: str = "",
    dataset_name: str = "",
) -> Path:
    """Write report.html, `figures/` and `tables/` into `output_directory`; return the page path."""
    default_examples = [
        example for example in results.examples if example.system == DEFAULT_SYSTEM_NAME
    ]
    limit_mm = compute_shared_limit(example.change_mm for example in default_examples)
    systems = list(dict.fromkeys(example.system for example in results.examples))
    is_simulated = SIMULATED_NOTICE in results.metrics["notices"]
    footnote = SIMULATED_NOTICE if is_simulated else ""
    images = {
        system: plot_translation_steps(
            [example for example in results.examples if example.system == system],
            limit_mm,
            footnote,
        )
        for system in systems
    }
    if results.ages:
        images["Ages"] = plot_age_histogram(results.ages, footnote)
    tables = build_tables(results.metrics, footnote)
    task_items: list[ViewerItem] = []
    task_tables = [build_task_table(*task) for task in results.metrics.get("tasks", {}).items()]
    for table in task_tables:
        examples = results.task_examples[table.name]
        task_limit_mm = compute_shared_limit(example.change_mm for example in examples)
        images[table.title] = plot_translation_steps(examples, task_limit_mm, table.footnote)
        task_items += map(_create_viewer_item, examples)

    files: dict[Path, str | bytes] = {}
    for title, png in images.items():
        files[output_directory / "figures" / f"{re.sub('[^a-z]+', '-', title.lower())}.png"] = png
    for table in tables + task_tables:
        files[output_directory / "tables" / f"{table.name}.csv"] = table.to_csv()
        files[output_directory / "tables" / f"{table.name}.tex"] = table.to_latex()
    files[output_directory / "report.html"] = render_page(
        "report.html",
        title="raydent: results on unseen teeth",
        notices=results.metrics["notices"],
        model_name=model_name or DEFAULT_SYSTEM_NAME,
        dataset_name=dataset_name,
        date=date.today().isoformat(),
        is_simulated=is_simulated,
        verdicts={system: compute_verdict(results.metrics, system) for system in systems},
        metrics=results.metrics,
        tables=tables,
        task_tables=task_tables,
        task_viewer_data=build_viewer_data(task_items),
        viewer_data=build_viewer_data(
            [_create_viewer_item(example) for example in default_examples]
        ),
        images={title: base64.b64encode(png).decode() for title, png in images.items()},
        ranked_by=default_examples[0].rank.partition(" ")[2],
        default_system=DEFAULT_SYSTEM_NAME,
    )
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    return output_directory / "report.html"


def _create_viewer_item(example: ReportExample) -> ViewerItem:
    # `ChangeMetrics` has only occlusal heights, which omit a change of the walls.
    summary = {
        "Volume": format_change_summary(example.change)["Volume"],
        "Mean occlusal height": f"{example.change.mean_height_mm:+z.2f} mm",
        "Largest change": f"{max(example.change_mm, key=abs):+z.2f} mm",
    }
    title = f"{example.direction}: {example.rank.split()[0]}"
    view = find_example_view(example)
    return ViewerItem(
        title, example.original, example.translated_vertices, example.change_mm, summary, view
    )

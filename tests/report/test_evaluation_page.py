import csv
import io
from datetime import date

import numpy as np
import pytest
from playwright.sync_api import expect

from raydent.evaluation.examples import ReportExample
from raydent.evaluation.scoring import DEFAULT_SYSTEM_NAME, EvaluationResults
from raydent.model.model import SIMULATED_NOTICE
from raydent.report import figures as figure_module
from raydent.report.camera import VIEW_DIRECTIONS, find_change_view
from raydent.report.evaluation import write_report
from raydent.report.png_export import export_png
from raydent.report.tables import build_tables
from raydent.teeth.displacement import ChangeMetrics
from tests.report.browser_checks import (
    LAPTOP,
    PHONE,
    assert_color_bar_is_printed,
    extract_pdf_text,
    print_pdf,
)
from tests.report.metrics_factory import make_metrics, make_system_scores

MODEL_NAME = "<i>molars</i> & co"
OTHER_SYSTEM = "VF-Net + CycleGAN"


def make_example(surface, system=DEFAULT_SYSTEM_NAME):
    """A loss of up to 0.7 mm, and one outlier vertex with a loss of 3 mm."""
    change_mm = -np.maximum(surface.vertices[:, 2] - 4.3, 0)
    change_mm[0] = -3
    return ReportExample(
        system=system,
        direction="young to old",
        rank="median by distance to ground truth",
        original=surface,
        translated_vertices=surface.vertices + change_mm[:, None] * [0, 0, 1],
        change_mm=change_mm,
        change=ChangeMetrics(-5, -5, -0.1, -0.7, -0.7, 0),
        reconstructed=surface,
        translated=None,
        cycled=surface,
    )


@pytest.fixture(scope="module")
def report_path(sphere, tmp_path_factory):
    """A report as `reproduce` writes it, with more than one trained system."""
    metrics = make_metrics(notices=[SIMULATED_NOTICE, "A second notice."], error=(0.49, 0.63))
    metrics["systems"][OTHER_SYSTEM] = make_system_scores(error=(1.1, 1.3))
    results = EvaluationResults(
        metrics, [make_example(sphere), make_example(sphere, OTHER_SYSTEM)], {}
    )
    output_directory = tmp_path_factory.mktemp("report")
    return write_report(results, output_directory, model_name=MODEL_NAME, dataset_name="clinic")


@pytest.fixture
def report_html(report_path):
    return report_path.read_text(encoding="utf-8")


def test_first_screen_has_the_verdict_names_date_and_legend(open_page, report_html, report_path):
    page = open_page(report_html, **LAPTOP)
    assert page.locator("main").inner_text().splitlines()[0] == (
        f"The model {MODEL_NAME}, trained on simulated teeth, beats doing nothing. "
        f"Tested on clinic, {date.fromtimestamp(report_path.stat().st_mtime)}."
    )
    expect(page.locator("#verdicts li")).to_contain_text(
        [f"{OTHER_SYSTEM} is worse than doing nothing."]
    )
    expect(page.locator(".viewer-legend")).to_be_in_viewport(ratio=1)
    expect(page.locator("canvas")).to_be_in_viewport(ratio=0.95)


@pytest.mark.parametrize("paper_format", ["A4", "Letter"])
def test_print_keeps_every_table_cell_and_the_color_bar(open_page, report_html, paper_format):
    page = open_page(report_html, **LAPTOP)
    cells = page.locator("table small").all_inner_texts()
    pdf = print_pdf(page, paper_format)
    text = extract_pdf_text(pdf)
    assert len(cells) > 100
    assert all(text.count(cell) == cells.count(cell) for cell in set(cells))
    assert_color_bar_is_printed(pdf)


@pytest.mark.parametrize("options", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_copied_table_pastes_as_separate_values(open_page, report_html, options):
    page = open_page(report_html, **options)
    page.locator("#truth").evaluate("table => getSelection().selectAllChildren(table)")
    page.keyboard.press("ControlOrMeta+c")
    page.evaluate("document.body.prepend(document.createElement('textarea'))")
    page.locator("textarea").press("ControlOrMeta+v")
    rows = [line.split("\t") for line in page.locator("textarea").input_value().splitlines()]
    dash = "\N{EN DASH}"
    assert ["System", "Error", "Error on unchanged vertices, mm"] in rows
    assert [DEFAULT_SYSTEM_NAME, f"0.56 (0.49{dash}0.63)", f"0.004 (0.003{dash}0.005)"] in rows
    assert [SIMULATED_NOTICE] in rows


def test_row_names_stay_visible_when_a_table_scrolls_on_a_phone(open_page, report_html):
    page = open_page(report_html, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    table = page.locator("#translation")
    scroll_to_end = """table => {
        table.scrollIntoView();
        table.parentElement.scrollLeft = table.scrollWidth;
        return table.parentElement.scrollLeft;
    }"""
    assert table.evaluate(scroll_to_end) > 100
    row = table.locator("tr.default-system").first
    row_name, last_cell = row.locator("th"), row.locator("td").last
    for element in (row_name, last_cell, table.get_by_text("young to old")):
        expect(element).to_be_in_viewport(ratio=0.98)
    name_box = row_name.bounding_box()
    assert name_box["x"] + name_box["width"] <= last_cell.bounding_box()["x"]


@pytest.mark.parametrize("is_simulated", [True, False])
def test_every_output_file_states_simulated_training(sphere, tmp_path, monkeypatch, is_simulated):
    drawn_figures = []
    monkeypatch.setattr(
        figure_module,
        "export_png",
        lambda figure: drawn_figures.append(figure) or export_png(figure),
    )
    metrics = make_metrics(notices=[SIMULATED_NOTICE] * is_simulated)
    write_report(EvaluationResults(metrics, [make_example(sphere)], {"young": [20, 22]}), tmp_path)

    footnote = SIMULATED_NOTICE if is_simulated else ""
    assert [figure.get_supxlabel() for figure in drawn_figures] == [footnote] * 2
    for path in [tmp_path / "report.html", *(tmp_path / "tables").iterdir()]:
        assert ("simulated" in path.read_text(encoding="utf-8")) == is_simulated, path
    rows = csv.DictReader(io.StringIO((tmp_path / "tables/translation.csv").read_text()))
    assert {row.get("note", "") for row in rows} == {footnote}


def test_csv_headers_are_independent_of_column_titles():
    tables = {table.name: table for table in build_tables(make_metrics(error=(0.5, 0.6)))}
    for name, expected_headers in [
        ("truth", ["Error", "Elsewhere, mm"]),
        ("classifier", ["Taken for the target, %", "Nearest source is its own, %"]),
    ]:
        headers = next(csv.reader(io.StringIO(tables[name].to_csv())))
        assert headers[2:8:3] == expected_headers


def test_png_color_bar_labels_an_exceeded_end(sphere, monkeypatch):
    monkeypatch.setattr(figure_module, "export_png", lambda figure: figure)
    color_bar = figure_module.plot_translation_steps([make_example(sphere)], 0.8).axes[-1]
    labels = [label.get_text() for label in color_bar.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("\N{MINUS SIGN}0.8 or more", "+0.8")


@pytest.mark.parametrize("azimuth", [0, 1.6, 3.1, -2])
def test_camera_faces_a_localized_change(sphere, azimuth):
    side = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    change_mm = np.where(sphere.vertices @ side > 3.6, -0.9, 0.03)
    assert find_change_view(sphere.vertices, change_mm)[:2] == pytest.approx(side[:2], abs=0.05)


@pytest.mark.parametrize("loss_mm", [0, 0.5])
def test_camera_is_oblique_for_an_even_change(sphere, loss_mm):
    change_mm = -loss_mm * (sphere.vertices[:, 2] > 3)
    assert find_change_view(sphere.vertices, change_mm) == VIEW_DIRECTIONS["oblique"]


def test_task_has_a_viewer_and_is_marked_as_simulated(open_page, sphere, tmp_path):
    metrics = make_metrics()
    systems = {DEFAULT_SYSTEM_NAME: make_system_scores(error=(0.2, 0.3))}
    metrics["tasks"] = {
        "chip": {"training_teeth": 700, "test_teeth_a_domain": 9, "systems": systems}
    }
    examples = [make_example(sphere)]
    path = write_report(
        EvaluationResults(metrics, examples, {}, {"chip": examples}), tmp_path / "out"
    )
    page = open_page(path.read_text(encoding="utf-8"), **LAPTOP)
    expect(page.locator("#task-viewer canvas")).to_be_visible()
    expect(page.locator("#chip tfoot")).to_have_text(SIMULATED_NOTICE)
    expect(page.get_by_alt_text("Restoring a chipped cusp")).to_have_count(1)

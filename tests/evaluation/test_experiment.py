import csv
import json
from unittest import mock

import numpy as np
import pytest

import raydent
from raydent.cli import app
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.evaluation import experiment
from raydent.evaluation.evaluation_set import EvaluationOptions
from raydent.evaluation.evaluator import Evaluator
from raydent.evaluation.longitudinal import score_visits
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import serialize_ply
from raydent.report.evaluation import write_report
from raydent.report.evaluation_output import publish_evaluation
from raydent.report.figures import find_example_view
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.config import apply_overrides

PAIRINGS = ["LOGAN + CycleGAN", "LOGAN + DDIB", "VF-Net + CycleGAN", "VF-Net + DDIB"]
BASELINES = ["Do nothing", "Smoothing", "Mean shift", "Without networks"]


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reproduce")


@pytest.fixture(scope="module")
def run_experiment(dataset, simulated, tiny_settings, output_directory, started_stages):
    options = EvaluationOptions(max_tooth_count=3, ground_truth_directory=simulated / "truth")
    return lambda: experiment.reproduce_paper(
        dataset, tiny_settings, output_directory, options, task_names=["attachment"]
    )


@pytest.fixture(scope="module")
def results(run_experiment):
    return run_experiment()


def test_reproduce_paper_scores_every_system_in_both_directions(output_directory, results, dataset):
    publish_evaluation(lambda: results, dataset, output_directory)
    systems = json.loads((output_directory / "metrics.json").read_text())["systems"]
    assert systems.pop("Gaussian part alone") == systems["Without networks"]
    assert set(systems.pop("True pairs")["average"]) == {"own_source"}
    assert list(systems) == ["raydent", *PAIRINGS, *BASELINES, "Real teeth"]
    for system_metrics in systems.values():
        assert list(system_metrics) == ["young to old", "old to young", "average"]
        for estimates in system_metrics.values():
            assert {"mmd_cd", "cov_emd", "nna_emd", "accuracy"} <= set(estimates)
            assert all(
                estimate["low"] <= estimate["value"] <= estimate["high"]
                for estimate in estimates.values()
            )
    identity, default = (systems[name]["average"] for name in ("Do nothing", "raydent"))
    assert identity["error"]["value"] == pytest.approx(1)
    assert identity["own_source"]["value"] == 1
    assert default["error"]["value"] < 0.9
    assert default["cycle_mm"]["value"] < 0.05
    sampling_floor = results.metrics["sampling_floor"]["average"]["cd"]["value"]
    assert default["reconstruction_cd"]["value"] < sampling_floor / 5
    assert results.metrics["sampled_systems"] == ["raydent"]
    range_names = {"interval_coverage", "own_source_sample", "rejected_source", "rejected_target"}
    for name, system_metrics in systems.items():
        assert range_names & set(system_metrics["average"]) == (
            range_names if name == "raydent" else set()
        )
    assert default["rejected_source"]["value"] < default["rejected_target"]["value"]
    for name in ("raydent", "Without networks"):
        assert 0 < systems[name]["average"]["latent_mm"]["value"] < 0.01


def test_reproduce_paper_scores_simulated_task_on_group_domains(results):
    systems = results.metrics["tasks"]["attachment"]["systems"]
    errors = {
        name: scores["attachment to clean"]["error"]["value"] for name, scores in systems.items()
    }
    assert list(errors) == ["raydent", *BASELINES]
    assert errors["Do nothing"] == pytest.approx(1)
    assert errors["Smoothing"] != pytest.approx(1)
    for example in results.task_examples["attachment"]:
        assert find_example_view(example)[1] > 0.5  # The camera is on the buccal side.
    assert [example.direction for example in results.task_examples["attachment"]] == [
        "attachment to clean"
    ] * 2


def test_reproduce_paper_caches_shared_stages_and_scores(
    output_directory, run_experiment, results, started_stages, monkeypatch
):
    stage_names = sorted(name.rpartition("/")[2] for name in started_stages)
    assert stage_names == [
        "classifier",
        *["cyclegan"] * 2,
        *["ddib"] * 2,
        *["grid"] * 2,
        "logan",
        *["unet"] * 2,
        "vfnet",
    ]
    for name in ("score_system", "score_accuracy"):
        monkeypatch.setattr(Evaluator, name, lambda *_: pytest.fail("scored again"))
    assert run_experiment().metrics == results.metrics
    assert len(started_stages) == len(stage_names)
    assert (
        len([raydent.load(directory) for directory in (output_directory / "models").iterdir()]) == 5
    )


def test_report_has_all_tables_and_figures_and_no_patient_id(output_directory, results, dataset):
    page = publish_evaluation(lambda: results, dataset, output_directory).report_path.read_text()
    names = {"truth", "translation", "classifier", "reconstruction", "cycle"}
    names |= {"interval", "source_check", "attachment"}
    assert {path.name for path in (output_directory / "tables").iterdir()} == {
        f"{name}.{suffix}" for name in names for suffix in ("csv", "tex")
    }
    assert len(list((output_directory / "figures").glob("*.png"))) == page.count("<img") == 7
    assert "simulated teeth" in page
    assert "scored here on one sample per tooth" in page
    assert not any(tooth.patient in page for tooth in dataset.teeth)
    rows = list(
        csv.DictReader((output_directory / "tables/translation.csv").read_text().splitlines())
    )
    expected = results.metrics["systems"]["raydent"]["young to old"]["mmd_cd"]["value"]
    assert float(rows[0]["MMD CD x100"]) == pytest.approx(100 * expected, abs=0.01)
    assert r"COV CD, \%" in (output_directory / "tables/translation.tex").read_text()


def test_publish_evaluation_rejects_foreign_report_before_scoring(dataset, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(raydent.RaydentError, match=r"report\.html exists"):
        publish_evaluation(lambda: pytest.fail("scored"), dataset, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.fixture(scope="module")
def longitudinal_dataset(tmp_path_factory):
    """Six training patients, and four test patients who are scanned at ages 20 and 70."""
    directory, lines = tmp_path_factory.mktemp("visits"), ["file,patient,age,tooth,split"]
    rng = np.random.default_rng(0)
    patients = [(index, [20 + 50 * (index % 2)], "train") for index in range(6)]
    for patient, ages, split in [*patients, *((index, [20, 70], "test") for index in range(6, 10))]:
        for age in ages:
            scan = SimulatedMolar(500 + patient).generate_scan(age, ring_count=30 + age // 10)
            (directory / f"{patient}-{age}.ply").write_bytes(
                serialize_ply(
                    rigid_transform.transform_surface(
                        rigid_transform.sample_random_transform(rng), scan
                    )
                )
            )
            lines.append(f"{patient}-{age}.ply,{patient},{age},16,{split}")
    (directory / "ages.csv").write_text("\n".join(lines))
    prepare_dataset(directory, directory / "ages.csv", directory / "dataset")
    return Dataset(directory / "dataset")


def test_score_visits_rates_model_above_identity(model, longitudinal_dataset):
    model_sums, identity_sums = (
        np.sum(scores["error"], axis=0) for scores in score_visits(model, longitudinal_dataset)
    )
    assert identity_sums[0] == pytest.approx(identity_sums[1])
    assert model_sums[0] < 0.8 * model_sums[1]


def test_evaluate_model_scores_age_model_on_another_dataset(
    make_model, tiny_settings, longitudinal_dataset, tmp_path, started_stages
):
    model = raydent.load(make_model(apply_overrides(tiny_settings, {"translator": "age"})))
    results = experiment.evaluate_model(
        model,
        longitudinal_dataset,
        tmp_path,
        EvaluationOptions(max_tooth_count=2, target_ages=[20, 70]),
    )
    assert results.metrics["repeat_visits"]["raydent"]["4 pairs"]["error"]["value"] < 0.8
    page = write_report(results, tmp_path).read_text()
    assert results.metrics["notices"][-2:] == [
        "The model was trained on another dataset.",
        "No test tooth matches the shape of one of the model's training teeth.",
    ]
    assert "another dataset" in page
    assert "later scans" in page


@pytest.mark.parametrize(
    ("options", "expected_tasks"),
    [(["--preset", "paper"], ("attachment", "chip")), (["--preset", "quick", "--skip-tasks"], ())],
)
def test_reproduce_command_selects_default_model_and_tasks(
    dataset, tmp_path, options, expected_tasks
):
    with (
        mock.patch.object(experiment, "reproduce_paper", side_effect=NotImplementedError) as call,
        pytest.raises(NotImplementedError),
    ):
        app(
            ["reproduce", str(dataset.path), "--out", str(tmp_path), *options],
            standalone_mode=False,
        )
    assert call.call_args.args[1].autoencoder == "grid"
    assert call.call_args.kwargs["task_names"] == expected_tasks

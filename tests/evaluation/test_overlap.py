"""`evaluate` never scores a tooth that the model was trained on."""

import csv

import numpy as np
import pytest

from raydent import RaydentError
from raydent.csv_export import format_csv
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.signatures import compute_signatures
from raydent.evaluation import experiment
from raydent.evaluation.evaluation_set import EvaluationOptions
from raydent.geometry import rigid_transform
from raydent.geometry.mesh_io import serialize_ply
from raydent.model.model import Model
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import create_model_metadata
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.recipe import create_pipeline


@pytest.fixture(scope="module")
def renamed_dataset(dataset, tmp_path_factory):
    """Training patients under other IDs, remeshed and transformed; every second is mirrored."""
    directory, rng, rows = tmp_path_factory.mktemp("renamed"), np.random.default_rng(0), []
    trained_rows = [*dataset.get_rows("train")[:4], *dataset.get_rows("val")[:2]]
    patients = [
        (int(dataset.teeth[row].patient[-5:]), dataset.teeth[row].age) for row in trained_rows
    ]
    teeth = [("trained", (7, index, 1), age, "test") for index, age in patients]
    teeth += [("sibling", 900, teeth[0][2], "test")]
    teeth += [("new", 901 + i, 20 + 50 * (i % 2), "test" if i < 6 else "train") for i in range(14)]
    for index, (kind, seed, age, split) in enumerate(teeth):
        transform = rigid_transform.sample_random_transform(rng) @ (
            rigid_transform.X_REFLECTION if index % 2 else np.eye(4)
        )
        scan = rigid_transform.transform_surface(
            transform, SimulatedMolar(seed).generate_scan(age, ring_count=40)
        )
        (directory / f"{kind}-{index}.ply").write_bytes(serialize_ply(scan))
        patient = f"X{0 if kind == 'sibling' else index}"
        rows.append({"file": f"{kind}-{index}.ply", "patient": patient, "age": age, "split": split})
    (directory / "ages.csv").write_text(format_csv(rows))
    prepare_dataset(directory, directory / "ages.csv", directory / "dataset")
    with (directory / "dataset/teeth.csv").open() as file:
        assert not any(row["left_out"] for row in csv.DictReader(file))
    return Dataset(directory / "dataset")


@pytest.fixture
def score_teeth(renamed_dataset, tmp_path, monkeypatch):
    """Run `evaluate` up to the scoring, and return the kinds of test teeth that it would score."""

    def list_scored_teeth(unseen_dataset, *_):
        kinds = [
            unseen_dataset.teeth[row].file.split("-")[0] for row in unseen_dataset.get_rows("test")
        ]
        return experiment.EvaluationResults({"notices": [], "kinds": kinds}, [], {})

    monkeypatch.setattr(experiment, "train_missing_stages", lambda *_: None)
    monkeypatch.setattr(experiment, "_score_trained_systems", list_scored_teeth)
    return lambda model, **options: (
        experiment.evaluate_model(
            model, renamed_dataset, tmp_path, EvaluationOptions(), **options
        ).metrics
    )


def test_evaluate_model_excludes_training_teeth_and_their_patients(model, score_teeth):
    metrics = score_teeth(model)
    assert (metrics["kinds"], metrics["excluded_test_teeth"]) == (["new"] * 6, 7)
    assert "Excluded 7 of 13 test teeth" in metrics["notices"][0]


def test_format_1_model_needs_its_training_dataset(model, dataset, renamed_dataset, score_teeth):
    metadata = model.metadata.model_copy(update={"format": 1, "training_signatures": None})
    format_1_model = Model(metadata, model.pipeline)
    with pytest.raises(RaydentError, match="--training-dataset DATASET, or --assume-unseen"):
        score_teeth(format_1_model)
    with pytest.raises(RaydentError, match="trained on another dataset"):
        score_teeth(format_1_model, training_dataset=renamed_dataset)
    assert score_teeth(format_1_model, training_dataset=dataset)["kinds"] == ["new"] * 6
    assert "not checked" in score_teeth(format_1_model, assume_unseen=True)["notices"][0]


def test_fine_tuned_model_excludes_the_training_teeth_of_its_sources(
    model_path, dataset, renamed_dataset, tiny_settings, score_teeth
):
    """The source's signatures are valid only under its own template, which is not the model's."""
    (record,) = PretrainedModel.load(str(model_path)).list_source_records()
    pipeline = create_pipeline(renamed_dataset, tiny_settings)
    model = Model(create_model_metadata(renamed_dataset, tiny_settings, [record]), pipeline)
    assert score_teeth(model)["kinds"] == ["new"] * 6
    model.metadata.source_models[0] = record.model_copy(update={"training_signatures": None})
    with pytest.raises(RaydentError, match="--assume-unseen"):
        score_teeth(model)
    assert score_teeth(model, training_dataset=dataset)["kinds"] == ["new"] * 6


def test_signature_distance_estimates_rms_distance(dataset):
    template, rng = dataset.template, np.random.default_rng(0)
    offsets_mm = 0.1 * rng.standard_normal((20, *template.radii.shape))
    signatures = compute_signatures(template.radii + offsets_mm / template.ray_cosines, template)
    assert np.linalg.norm(signatures, axis=1).mean() == pytest.approx(0.1, rel=0.05)

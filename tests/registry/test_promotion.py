"""A version links to the run that trained it, and `if_better` ranks it against the champion."""

import csv
import shutil

import pytest

import raydent
from raydent import RaydentError, register_model
from raydent.cli import app
from raydent.csv_export import format_csv
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.model.serialization import create_model_metadata, read_model, write_model
from raydent.registry import resolve_model
from raydent.registry.lineage import LINEAGE_FILE, record_dataset_location
from raydent.storage import open_blob_store
from raydent.tracking.mlflow_client import ensure_experiment, open_client
from raydent.tracking.model_logging import log_trained_model
from raydent.tracking.tracker import MlflowRun, MlflowWriteQueue
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner

CHAMPION_URI = "models:/molars@champion"


def copy_model(model_path, directory, cohort_changes=None, is_identity=False):
    metadata, pipeline = read_model(model_path)
    if is_identity:
        pipeline.translator.transport.support.zero_()
        pipeline.translator.transport.twist_operator.zero_()
    cohort = metadata.cohort.model_copy(update=cohort_changes)
    directory.mkdir()
    write_model(directory, metadata.model_copy(update={"cohort": cohort}), pipeline)
    return directory


@pytest.mark.parametrize("backend", ["client", "mlflow_server"])
def test_version_links_to_its_run_trial_and_sweep(
    backend, model_path, dataset, tmp_path, request, monkeypatch
):
    store = request.getfixturevalue(backend)
    if backend == "mlflow_server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store[0])
    best, trained = (shutil.copytree(model_path, tmp_path / name) for name in ("sweep/best", "m"))
    (tmp_path / "sweep" / "sweep.json").write_text("{}")
    with MlflowWriteQueue(tmp_path) as queue:  # Both runs log the same files.
        sweep_run = MlflowRun(queue, "sweep", "sweep", {})
        trial_run = MlflowRun(queue, "trial", "trial", {}, {"trial_id": "0003"}, sweep_run)
        score = log_trained_model(trial_run, best, dataset, dataset.path)
        train_run = MlflowRun(queue, "train", "train", {})
        log_trained_model(train_run, trained, dataset, dataset.path)

    result = register_model(best.parent, "swept", description="It's 1", tags={"site": "a=b"})
    version = open_client().get_model_version("swept", "1")
    assert (result.run_id, result.trial_id) == (version.run_id, "0003")
    assert (version.run_id, version.description) == (trial_run.run_id, "It's 1")
    assert version.tags["sweep_run_id"] == sweep_run.run_id
    assert (version.tags["site"], version.tags["data_hash"]) == ("a=b", dataset.cohort.fingerprint)
    assert float(version.tags["validation_score_mm"]) == pytest.approx(score.score_mm, abs=1e-6)
    assert raydent.load(result).domains == ["young", "old"]

    assert register_model(trained, "trained").run_id == train_run.run_id
    assert register_model(f"runs:/{trial_run.run_id}/model", "by-run").run_id == trial_run.run_id
    assert register_model("models:/swept/1", "copied").run_id == trial_run.run_id
    (trained / LINEAGE_FILE).write_text('{"run_key": "\' OR 1", "model_digest": ""}')
    assert register_model(trained, "by-digest").run_id in (train_run.run_id, trial_run.run_id)
    with pytest.raises(RaydentError, match="this run logged no model"):
        register_model(f"runs:/{sweep_run.run_id}/model", "empty")


def test_model_without_a_run_registers_after_the_experiment_is_deleted(client, model_path):
    first = register_model(model_path, "molars")
    client.delete_experiment(ensure_experiment(client))
    run = client.get_run(register_model(model_path, "others").run_id)
    assert run.info.lifecycle_stage == "active"
    blocks = {name.partition(".")[0] for name in run.data.params}
    assert blocks == {"seed", "autoencoder", "translator", "grid", "unet", "data_hash"}
    assert raydent.load(first).domains == ["young", "old"]


def test_if_better_moves_the_alias_only_for_a_win(client, model_path, dataset, tmp_path, capsys):
    def run_register(directory, *options):
        arguments = ["register", directory, "--name=molars", "--if-better", *options]
        assert not app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().err, resolve_model(CHAMPION_URI).version

    identity = copy_model(model_path, tmp_path / "identity", is_identity=True)
    messages, champion = run_register(identity, "--tag", "site=north")
    assert "nothing to compare" in messages and champion == "molars/1"
    with pytest.raises(RaydentError, match="pass --dataset"):
        run_register(model_path)
    messages, champion = run_register(model_path, "--dataset", dataset.path)
    assert "%) better than models:/molars/1" in messages and champion == "molars/2"

    record_dataset_location(dataset.cohort.fingerprint, dataset.path)
    messages, champion = run_register(identity)
    assert "%) worse than models:/molars/2" in messages and champion == "molars/2"
    tags = client.get_model_version("molars", "1").tags
    assert tags["comparison.candidate_score_mm"] == tags["comparison.baseline_mm"]
    assert tags["site"] == "north"
    messages, champion = run_register(
        copy_model(model_path, tmp_path / "tie", {"simulated": False})
    )
    assert "ties with models:/molars/2" in messages and champion == "molars/2"

    for name, changes in {"domains": {"domains": ["a", "b"]}, "kind": {"tooth": 46}}.items():
        with pytest.raises(RaydentError, match="but models:/molars/2 is for upper molars in the"):
            run_register(copy_model(model_path, tmp_path / name, changes))
    assert len(client.search_model_versions("name = 'molars'")) == 3


def test_if_better_excludes_training_teeth_of_a_champion_with_another_template(
    client, simulated, dataset, model_path, tiny_settings, tmp_path
):
    def list_patients(split, domain):
        return [dataset.teeth[row].patient for row in dataset.get_rows(split, domain)]

    shared_patients = list_patients("val", "old")[:2]
    splits = dict.fromkeys(shared_patients, "train")
    for domain in dataset.cohort.domains:
        splits |= dict.fromkeys(list_patients("train", domain)[:12], "train")
    splits[list_patients("val", "young")[0]] = "val"
    with (simulated / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["patient"] in splits]
    manifest = tmp_path / "manifest.csv"
    manifest.write_text(format_csv([row | {"split": splits[row["patient"]]} for row in rows]))
    prepare_dataset(simulated / "scans", manifest, tmp_path / "dataset")
    other_dataset = Dataset(tmp_path / "dataset")
    runner = StageRunner(open_blob_store(tmp_path / "stages"))
    (tmp_path / "champion").mkdir()
    write_model(
        tmp_path / "champion",
        create_model_metadata(other_dataset, tiny_settings),
        train_model(runner, other_dataset, tiny_settings),
    )
    register_model(tmp_path / "champion", "molars", alias="champion")

    # The stored signatures include the champion's validation tooth. Its dataset separates that.
    for expected_count in (3, 2):
        register_model("models:/molars/1", "molars", alias="champion")
        result = register_model(model_path, "molars", if_better=True, dataset=dataset.path)
        comparison = result.comparison
        assert comparison.excluded_tooth_count == expected_count
        assert comparison.tooth_count == len(dataset.get_rows("val")) - expected_count
        assert comparison.current_score_mm != comparison.baseline_mm
        assert result.is_promoted == (comparison.improvement_mm > 0)
        record_dataset_location(other_dataset.cohort.fingerprint, other_dataset.path)

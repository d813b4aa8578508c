import json
import shutil

import raydent
from raydent.directories import get_data_directory
from raydent.registry.lineage import find_dataset_location, read_lineage
from raydent.tracking.model_logging import log_trained_model
from raydent.tracking.tracker import open_tracked_run


def test_run_gets_model_dataset_and_score_without_patient_data(
    client, model_path, dataset, tmp_path
):
    directory = shutil.copytree(model_path, tmp_path / "model")
    with open_tracked_run(tmp_path, "model", {"seed": 0}) as run:
        scores = [log_trained_model(run, directory, dataset, dataset.path) for _ in range(2)]
    assert scores[0] == scores[1]
    stored_run = client.get_run(run.run_id)
    assert stored_run.data.metrics == scores[0].to_metrics()
    assert len(stored_run.outputs.model_outputs) == 1
    (dataset_input,) = stored_run.inputs.dataset_inputs
    assert dataset.cohort.fingerprint.startswith(dataset_input.dataset.digest)
    counts = json.loads(dataset_input.dataset.profile)["tooth_counts"]
    assert counts["val"]["old"] == len(dataset.get_rows("val", "old"))

    database = (get_data_directory() / "mlflow.db").read_bytes()
    for text in (str(dataset.path), str(directory), *(tooth.file for tooth in dataset.teeth)):
        assert text.encode() not in database
    assert read_lineage(directory).run_key == stored_run.data.tags["raydent_key"]
    assert find_dataset_location(dataset.cohort.fingerprint) == str(dataset.path)
    assert raydent.load(directory).metadata == raydent.load(model_path).metadata

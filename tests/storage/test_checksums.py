"""Damaged or edited datasets and models are rejected, in the current format and in format 1."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import raydent
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset


@pytest.fixture(params=[1, 3])
def stored_directory(request, tmp_path, dataset, model_path):
    if request.param == 1:
        shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", tmp_path)
    else:
        shutil.copytree(dataset.path, tmp_path / "dataset")
        shutil.copytree(model_path, tmp_path / "model")
    assert json.loads((tmp_path / "model/model.json").read_text())["format"] == request.param
    return tmp_path


def zero_block(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    path.write_bytes(content)


def edit_json(path, edit):
    edit(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["radii.f32", "points.f32"])
def test_zeroed_array_is_rejected(stored_directory, name):
    zero_block(stored_directory / "dataset" / name)
    with pytest.raises(raydent.RaydentError, match=f"is damaged: .*{name}"):
        Dataset(stored_directory / "dataset")


@pytest.mark.parametrize(
    "edit",
    [
        lambda content: content["teeth"].pop(0),
        lambda content: content["teeth"].pop(),
        lambda content: content["teeth"][0].update(age=99),
    ],
)
def test_edited_records_are_rejected_with_withdrawal_hint(stored_directory, edit):
    edit_json(stored_directory / "dataset/dataset.json", edit)
    with pytest.raises(raydent.RaydentError, match="to withdraw a patient"):
        Dataset(stored_directory / "dataset")


def test_reformatted_metadata_is_accepted(stored_directory):
    edit_json(stored_directory / "model/model.json", lambda content: None)
    assert raydent.load(stored_directory / "model").domains == ["young", "old"]


@pytest.mark.parametrize("name", ["dataset", "model"])
def test_template_of_another_cohort_is_rejected(stored_directory, name, dataset, tmp_path_factory):
    other_directory = tmp_path_factory.mktemp("other")
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", other_directory)
    target = stored_directory / name / "template.safetensors"
    candidates = [other_directory / "model" / target.name, dataset.path / target.name]
    target.write_bytes(
        next(c for c in map(Path.read_bytes, candidates) if c != target.read_bytes())
    )
    with pytest.raises(raydent.RaydentError, match=r"is damaged: .*template\.safetensors"):
        (Dataset if name == "dataset" else raydent.load)(stored_directory / name)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize(
    "names",  # In the format-1 model, and in the default one.
    [
        ("autoencoder.synthesis", "autoencoder.resampler.template_radii"),
        ("autoencoder.fold_point.weight", "autoencoder.stem.weight"),
        ("translator.axes", "translator.diffusion.gaussians.spectrum"),
    ],
)
def test_damaged_weights_are_rejected(stored_directory, names, value):
    weights = load_file(path := stored_directory / "model/weights.safetensors")
    (name,) = weights.keys() & names
    middle = weights[name].size // 2 + 2048 * (weights[name].size > 4096)
    weights[name].flat[middle - 200 : middle + 200] = value
    save_file(weights, path)
    with pytest.raises(raydent.RaydentError, match=r"is damaged: weights\.safetensors"):
        raydent.load(stored_directory / "model")


def test_zeroed_test_scan_is_rejected(dataset, tmp_path):
    copy = Dataset(shutil.copytree(dataset.path, tmp_path / "dataset"))
    row = copy.get_rows("test")[0]
    zero_block(copy.path / f"test_scans/{row}.safetensors")
    with pytest.raises(raydent.RaydentError, match="does not match its checksum"):
        copy.load_test_scan(row)


def test_prepare_replaces_intact_dataset_without_record_log(stored_directory, simulated):
    shutil.rmtree(stored_directory / "dataset/.raydent-output", ignore_errors=True)
    (stored_directory / "dataset/teeth.csv").write_text("annotated")
    manifest_lines = (simulated / "manifest.csv").read_text().splitlines()
    (stored_directory / "ages.csv").write_text("\n".join(manifest_lines[:25]))
    prepare_dataset(
        simulated / "scans", stored_directory / "ages.csv", stored_directory / "dataset"
    )
    replaced = Dataset(stored_directory / "dataset")
    assert len(replaced.teeth) == 24
    assert len(list(replaced.path.glob("test_scans/*"))) == len(replaced.get_rows("test"))
    assert (stored_directory / "dataset/teeth.csv.backup-1").read_text() == "annotated"

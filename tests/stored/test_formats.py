"""Files that earlier releases wrote, from simulated teeth. Add an archive for each new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import raydent
from raydent.data.dataset import Dataset
from raydent.model.model import Model
from raydent.model.serialization import create_model_metadata
from raydent.storage import open_blob_store
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner


@pytest.fixture(scope="module", params=["format-1.zip", "format-2.zip"])
def stored_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).with_name(request.param), directory)
    return directory


def test_stored_model_reproduces_released_translation(stored_directory):
    expected = np.load(stored_directory / "expected.npz")
    aged = raydent.load(stored_directory / "model").translate(expected["young"], to="old")
    assert np.abs(expected["old"] - expected["young"]).max() > 0.3
    assert np.abs(aged - expected["old"]).max() < 0.02


def test_stored_dataset_loads_all_records_and_arrays(stored_directory):
    dataset = Dataset(stored_directory / "dataset")
    assert [(tooth.age, tooth.domain) for tooth in dataset.teeth] == [
        (20, "young"),
        (75, "old"),
    ] * 4
    assert len(dataset.load_test_scan(*dataset.get_rows("test")).vertices) == 817
    for radii, points in zip(dataset.radii, dataset.points, strict=True):
        assert (
            np.nanmedian(
                np.abs(
                    dataset.template.chart.compute_radial_offsets_mm(radii, points.astype(float))
                )
            )
            < 0.02
        )


def test_stored_dataset_derives_fine_maps_without_scans(stored_directory):
    dataset = Dataset(stored_directory / "dataset")
    assert not dataset.template.chart.is_stretched
    assert all((dataset.path / name).is_file() for name in dataset.training_files)
    assert (dataset.fine_radii.shape, dataset.fine_radii.dtype) == ((8, 128, 128), np.float32)
    for fine_radii, points in zip(dataset.fine_radii, dataset.points, strict=True):
        offsets_mm = dataset.template.chart.fine.compute_radial_offsets_mm(
            fine_radii, points.astype(float)
        )
        assert np.median(np.abs(offsets_mm)) < 0.01


def test_stored_dataset_trains_default_model(stored_directory, tiny_settings, tmp_path):
    dataset = Dataset(stored_directory / "dataset")
    pipeline = train_model(StageRunner(open_blob_store(tmp_path)), dataset, tiny_settings)
    model = Model(create_model_metadata(dataset, tiny_settings), pipeline)
    scan = dataset.load_test_scan(*dataset.get_rows("test"))
    crowns = model.collate_crowns([model.align_scan(scan).crown])
    decoded = pipeline.autoencoder.decode_fine_radii(pipeline.encode_crowns(crowns).clone())
    assert (decoded - crowns.fine_radii)[0, model.template.fine_region_mask].abs().mean() < 0.02
    assert np.isfinite(model.translate(scan.vertices, "old", source="young")).all()

"""Simulate, prepare, train and translate a cohort of lower left incisors, on a stretched chart."""

import numpy as np
import pytest

from raydent.data.dataset import Dataset
from raydent.data.duplicates import find_duplicate_teeth
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.errors import RaydentError
from raydent.geometry.distance import compute_surface_distances_mm
from raydent.model.model import Model
from raydent.model.serialization import create_model_metadata, write_model
from raydent.networks.batches import load_crown_batch
from raydent.storage import open_blob_store
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.simulator import create_simulated_tooth
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner


@pytest.fixture(scope="module")
def incisors(tmp_path_factory):
    directory = tmp_path_factory.mktemp("incisors")
    simulate_cohort(directory, 40, tooth=31)
    prepare_dataset(directory / "scans", directory / "manifest.csv", directory / "dataset")
    return Dataset(directory / "dataset")


@pytest.fixture(scope="module")
def incisor_model(incisors, tiny_settings, tmp_path_factory):
    directory, store = tmp_path_factory.mktemp("model"), tmp_path_factory.mktemp("store")
    pipeline = train_model(StageRunner(open_blob_store(store)), incisors, tiny_settings)
    write_model(directory, create_model_metadata(incisors, tiny_settings), pipeline)
    return Model.load(directory)


def test_prepare_records_the_kind_and_its_chart(incisors):
    assert (len(incisors.teeth), incisors.cohort.default_tooth) == (40, FdiNumber(41))
    assert incisors.template.is_anterior
    assert incisors.template.chart.is_stretched
    assert incisors.positions.tolist() == [8] * 40
    assert find_duplicate_teeth(incisors.radii, incisors.template) == []


@pytest.mark.parametrize("name", ["grid", "vfnet"])
def test_decoded_points_lie_on_the_tooth(incisors, tiny_settings, name):
    autoencoder = getattr(tiny_settings, name).build_network()
    autoencoder.initialize_from_data(incisors)
    crowns = load_crown_batch(incisors, incisors.get_rows("train")[:4], 256, "cpu")
    latents = autoencoder.encode_crowns(crowns)
    decoded = autoencoder.decode_points(crowns, latents, latents)
    assert (decoded - crowns.points).norm(dim=-1).median() < 0.03


def test_model_restores_a_worn_incisal_edge(incisor_model):
    young, old = create_simulated_tooth(31, 100).generate_series([20, 75], 75)
    restored = incisor_model.translate(old.vertices, to="young", source="old", fdi=31)
    error_mm, identity_error_mm = (
        compute_surface_distances_mm(points, young).mean() for points in (restored, old.vertices)
    )
    assert error_mm < 0.7 * identity_error_mm
    with pytest.raises(RaydentError, match="only lower incisors"):
        incisor_model.translate(np.zeros((9, 3)), to="old", fdi=43)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tooth": 14}, "not simulated"), ({"tooth": 11, "crown_fraction": 0.1}, "need --tooth=16")],
)
def test_simulate_rejects_unsupported_teeth_before_writing(tmp_path, options, message):
    with pytest.raises(RaydentError, match=message):
        simulate_cohort(tmp_path / "out", 2, **options)
    assert not (tmp_path / "out").exists()

"""`encode_teeth`, `decode_latents` and `sample_teeth`."""

from copy import copy

import numpy as np
import pytest
import torch

import raydent
from raydent.geometry.surface import Surface
from raydent.model.factory import build_autoencoder
from raydent.model.serialization import create_model_metadata
from raydent.storage import open_blob_store
from raydent.training.config import apply_overrides
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner


def cast_radial_maps(template, meshes):
    surfaces = (Surface(mesh.vertices, mesh.faces) for mesh in meshes)
    return np.array([*map(template.chart.compute_radial_map, surfaces)])


def measure_nearest_mm(template, maps, reference_maps):
    """Return the RMS distance from each of `maps` to the nearest of `reference_maps`."""
    first, second = (
        (radii * template.ray_cosines)[:, template.region_mask] for radii in (maps, reference_maps)
    )
    return np.array([np.nanmean((row - second) ** 2, axis=1).min() ** 0.5 for row in first])


def list_scan_paths(simulated, dataset, rows):
    return [simulated / "scans" / dataset.teeth[row].file for row in rows]


def train_on_subset(dataset, settings, teeth_per_domain, directory):
    """Return a dataset in which all other teeth are test teeth, and its model."""
    rows = [dataset.get_rows("train", name)[:teeth_per_domain] for name in dataset.cohort.domains]
    subset = copy(dataset)
    subset.teeth = [
        tooth.model_copy(update={"split": "train" if np.isin(row, rows) else "test"})
        for row, tooth in enumerate(dataset.teeth)
    ]
    pipeline = train_model(StageRunner(open_blob_store(directory)), subset, settings)
    return subset, raydent.Model(create_model_metadata(subset, settings), pipeline)


@pytest.mark.parametrize(("name", "max_error_mm"), [("model", 0.02), ("vfnet_model", 0.08)])
def test_decoding_reconstructs_unseen_teeth(request, simulated, dataset, name, max_error_mm):
    model, rows = request.getfixturevalue(name), dataset.get_rows("test")[:3]
    latents = model.encode_teeth(list_scan_paths(simulated, dataset, rows))
    assert latents.shape == (3, model.pipeline.autoencoder.latent_size)
    meshes = model.decode_latents(latents)
    maps = cast_radial_maps(dataset.template, meshes)
    for radii, row in zip(maps, rows, strict=True):
        assert (
            measure_nearest_mm(dataset.template, radii[None], dataset.radii[[row]]) < max_error_mm
        )
    assert meshes[0].face_normals[:, 2].mean() > 0
    for equivalent in (latents[1], latents[1:2].numpy(), [latents[1]]):
        (mesh,) = model.decode_latents(equivalent)
        np.testing.assert_allclose(mesh.vertices, meshes[1].vertices, atol=0.01)


def test_default_model_decodes_on_the_fine_grid(model, young_meshes):
    (mesh,) = model.decode_latents(model.encode_teeth(young_meshes[0]))
    assert len(mesh.vertices) == model.template.fine_region_mask.sum()


@pytest.mark.parametrize("teeth_per_domain", [10, None])
@pytest.mark.parametrize("autoencoder", ["grid", "vfnet"])
def test_samples_are_as_far_from_training_teeth_as_unseen_teeth(
    simulated, dataset, tiny_settings, make_model, tmp_path, autoencoder, teeth_per_domain
):
    settings = apply_overrides(tiny_settings, {"autoencoder": autoencoder})
    if teeth_per_domain:
        dataset, model = train_on_subset(dataset, settings, teeth_per_domain, tmp_path)
    else:
        model = raydent.load(make_model(settings))
    template, rows = dataset.template, dataset.get_rows("train")
    samples = [*model.sample_teeth("young", 32, seed=0), *model.sample_teeth("old", 32, seed=1)]
    copies = model.decode_latents(model.encode_teeth(list_scan_paths(simulated, dataset, rows[:3])))
    sample_mm, copy_mm, unseen_mm = (
        measure_nearest_mm(template, maps, dataset.radii[rows])
        for maps in (
            cast_radial_maps(template, samples),
            cast_radial_maps(template, copies),
            dataset.radii[dataset.get_rows("test")],
        )
    )
    assert copy_mm.max() < 0.5 * unseen_mm.min() < sample_mm.min()
    assert 0.75 < np.median(sample_mm) / np.median(unseen_mm) < 1.25


def test_sampling_warns_of_a_cohort_of_a_few_teeth(dataset, tiny_settings, tmp_path):
    _, model = train_on_subset(dataset, tiny_settings, 4, tmp_path)
    with pytest.warns(UserWarning, match="only 8 teeth") as warnings:
        model.sample_teeth("old")
    assert warnings[0].filename == __file__


def test_initial_logan_decoder_holds_no_training_tooth(dataset, tiny_settings):
    network = build_autoencoder(apply_overrides(tiny_settings, {"autoencoder": "logan"}))
    network.initialize_from_data(dataset)
    with torch.no_grad():
        network.decoder[-1].weight.zero_()
        points = network.decode_points(None, None, torch.zeros(1, network.latent_size))[0]
    template = dataset.template
    offsets_mm = template.chart.compute_radial_offsets_mm(template.radii, points.double().numpy())
    assert np.abs(offsets_mm).mean() < 0.01


def test_samples_follow_the_seed_and_the_age(age_model_path):
    model = raydent.load(age_model_path)
    young, repeated, reseeded, old = (
        np.array([mesh.vertices for mesh in model.sample_teeth(age, 4, seed=seed)])
        for age, seed in [(22, 0), (22, 0), (22, 1), (70, 0)]
    )
    assert np.array_equal(young, repeated) and np.abs(young - reseeded).mean() > 0.02
    assert old[..., 2].max(axis=1).mean() < young[..., 2].max(axis=1).mean() - 0.1


def test_cyclegan_cannot_sample(make_model, vfnet_settings):
    model = raydent.load(make_model(apply_overrides(vfnet_settings, {"translator": "cyclegan"})))
    with pytest.raises(raydent.RaydentError, match=r"CycleG.* no generative model"):
        model.sample_teeth("old", 2)


def test_invalid_arguments_are_named(model):
    size = model.pipeline.autoencoder.latent_size
    for call, message in [
        (lambda: model.sample_teeth("ancient", 1), "young, old"),
        (lambda: model.sample_teeth("old", 0), "count=0"),
        (lambda: model.sample_teeth("old", 1, seed=-1), "seed=-1"),
        (lambda: model.decode_latents(np.zeros((2, 5))), rf"\(teeth, {size}\).*\(2, 5\)"),
        (lambda: model.decode_latents(np.full(size, np.nan)), "NaN"),
        (lambda: model.decode_latents("latents"), "must be a tensor"),
        (lambda: model.encode_teeth([np.zeros((3, 9))]), r"teeth\[0\]"),
    ]:
        with pytest.raises(raydent.RaydentError, match=message):
            call()

"""The input types of `translate`, for a local model and for a client of the same model."""

import numpy as np
import pytest
import torch
import trimesh

import raydent
from raydent.geometry.mesh_io import read_scan
from tests.data.test_jaws import simulate_arch, write_jaw
from tests.serving.in_process import serve_in_thread, stub_ray

DIRECTION = {"to": "old", "source": "young"}


@pytest.fixture(scope="module")
def client(model_path):
    with stub_ray(), serve_in_thread(model_path) as url:
        yield raydent.Client(url)


@pytest.fixture(params=["model", "client"])
def translator(request):
    return request.getfixturevalue(request.param)


def test_list_gives_each_item_in_its_own_type(translator, model, young_meshes, tmp_path):
    first, second = young_meshes
    second.export(mesh_path := tmp_path / "a.off")
    np.savetxt(cloud_path := tmp_path / "a.xyz", first.vertices)
    results = translator.translate([first, mesh_path, str(cloud_path)], **DIRECTION)
    assert [*map(type, results)] == [trimesh.Trimesh, trimesh.Trimesh, trimesh.PointCloud]
    originals = [first, second, trimesh.PointCloud(first.vertices)]
    for result, original in zip(results, originals, strict=True):
        assert np.abs(result.vertices - original.vertices).max() > 0.1
        expected = model.translate(original, **DIRECTION)
        np.testing.assert_allclose(result.vertices, expected.vertices, atol=2e-3)
    assert np.array_equal(results[1].faces, second.faces)
    assert translator.translate([], **DIRECTION) == []


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_batch_keeps_its_shape_and_dtype(translator, young_meshes, convert):
    clouds = [mesh.sample(2048) for mesh in young_meshes]
    batch = convert(np.array(clouds, np.float32))
    result = translator.translate(batch, **DIRECTION)
    assert (type(result), result.shape, result.dtype) == (type(batch), batch.shape, batch.dtype)
    _, prediction = translator.predict_change(batch, **DIRECTION)
    assert (prediction.mesh == result[1]).all()
    assert np.allclose(
        np.asarray(translator.translate(batch[1], **DIRECTION)), np.asarray(result[1]), atol=1e-3
    )


def test_rejected_tooth_is_named_by_its_index(translator, young_meshes, tmp_path):
    tooth, box = young_meshes[0], trimesh.creation.box()
    for invalid, message in [
        (box, r"^tooth\[1\]: "),
        (np.full((99, 3), np.nan), r"^tooth\[1\]: has NaN"),
        (tmp_path / "absent.ply", r"^tooth\[1\] \(.*absent.ply\): is missing"),
        (None, r"^`tooth\[1\]` must be .* not NoneType"),
    ]:
        with pytest.raises(raydent.ScanError, match=message):
            translator.translate([tooth, invalid], **DIRECTION)
    with pytest.raises(raydent.RaydentError, match="no domain 'ancient'") as raised:
        translator.translate(tooth, "ancient")
    assert not isinstance(raised.value, raydent.ScanError)


def test_jaw_equals_the_output_of_translate_scans(translator, model_path, jaw_path, tmp_path):
    rows = raydent.translate_scans(model_path, jaw_path, tmp_path, **DIRECTION).changes
    prediction = translator.predict_change(jaw_path, **DIRECTION, fdi=26)
    written = read_scan(tmp_path / jaw_path.name)
    np.testing.assert_allclose(prediction.mesh.vertices, written.surface.vertices, atol=1e-3)
    assert [row["tooth"] for row in rows] == [16, prediction.tooth]
    assert prediction.volume_change_mm3 == pytest.approx(rows[1]["volume_change_mm3"], abs=0.01)
    assert set(written.labels.values[prediction.change_mm != 0]) == {16, 26}

    one_sided_path = write_jaw(tmp_path / "in" / "jaw.obj", *simulate_arch(missing=(26,)))
    with pytest.raises(raydent.ScanError, match=r"jaw\.obj: tooth 26 is not among"):
        translator.predict_change(one_sided_path, **DIRECTION, fdi=26)


def test_client_equals_model_and_reports_its_version(client, model, young_meshes):
    tooth = young_meshes[0]
    served, local = (each.predict_change(tooth, **DIRECTION) for each in (client, model))
    assert served.to_record() == pytest.approx(local.to_record(), abs=2e-3)
    np.testing.assert_allclose(served.change_mm, local.change_mm, atol=1e-4)
    assert (
        served.model_version == client.model_version == client.fetch_model_info()["model_version"]
    )
    served_samples, local_samples = (
        [mesh.vertices for mesh in each.sample_translations(tooth, count=2, seed=3, **DIRECTION)]
        for each in (client, model)
    )
    np.testing.assert_allclose(served_samples, local_samples, atol=1e-4)
    assert np.abs(served_samples[0] - served_samples[1]).max() > 0.01


def test_client_translates_file_in_its_own_format(client, model_path, jaw_path, tmp_path):
    result = client.translate_file(jaw_path, **DIRECTION)
    assert [change.tooth for change in result.changes] == [16, 26]
    assert len(result.content.splitlines()) > len(jaw_path.read_bytes().splitlines())  # The marker.
    with pytest.raises(raydent.ScanError, match=r"absent\.ply: cannot be read"):
        client.translate_file(tmp_path / "absent.ply", "old")

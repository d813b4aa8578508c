import shutil
import subprocess
import sys

import numpy as np
import pytest
import trimesh

import raydent
from raydent import RaydentError, register_model
from raydent.directories import get_data_directory
from raydent.model.serialization import read_model, write_model
from raydent.registry import resolve_model
from raydent.storage import publish_directory


@pytest.fixture
def other_model_path(model_path, tmp_path):
    """Return the directory of a second model, which also contains a foreign file."""
    directory = shutil.copytree(model_path, tmp_path / "other")
    metadata, pipeline = read_model(directory)
    cohort = metadata.cohort.model_copy(update={"domains": ["young", "worn"]})
    write_model(directory, metadata.model_copy(update={"cohort": cohort}), pipeline)
    (directory / "patients.csv").write_text("Ann Smith")
    return directory


@pytest.mark.parametrize("backend", ["embedded", "server"])
def test_alias_resolves_to_its_current_version(
    backend, model_path, other_model_path, request, monkeypatch
):
    if backend == "server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", request.getfixturevalue("mlflow_server")[0])
    assert register_model(str(model_path), "molars", alias="champion").uri == "models:/molars/1"
    assert resolve_model("models:/molars@champion").version == "molars/1"

    assert (
        register_model(str(other_model_path), "molars", alias="champion").uri == "models:/molars/2"
    )
    assert raydent.load("models:/molars@champion").domains == ["young", "worn"]
    assert raydent.load("models:/molars/1").domains == ["young", "old"]
    assert not (resolve_model("models:/molars/2").directory / "patients.csv").exists()

    assert register_model("models:/molars/1", "molars", alias="champion").uri == "models:/molars/1"
    assert resolve_model("models:/molars@champion").version == "molars/1"
    assert get_data_directory().exists() == (backend == "embedded")
    for uri, message in [
        ("models:/molars@nobody", "alias nobody not found"),
        ("models:/molars/3", "not found"),
        ("models:/molars", "write models:/NAME@ALIAS"),
    ]:
        with pytest.raises(RaydentError, match=message):
            resolve_model(uri)


def test_registered_model_loads_as_pyfunc_and_from_any_working_directory(
    client, cli, model, model_path, simulated, dataset, tmp_path, monkeypatch
):
    register_model(str(model_path), "molars", alias="champion")
    scan = simulated / "scans" / dataset.teeth[dataset.get_rows("train", "young")[0]].file
    result = cli(
        "translate", "models:/molars@champion", scan, "--to=old", "--out=aged", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    mesh = trimesh.load(scan, process=False)
    aged = trimesh.load(tmp_path / "aged" / scan.name, process=False)
    np.testing.assert_allclose(aged.vertices, model.translate(mesh, "old").vertices, atol=1e-4)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    from mlflow import pyfunc

    pyfunc_model = pyfunc.load_model("models:/molars@champion")
    for tooth in (mesh, np.array(mesh.vertices)):
        actual, expected = (
            pyfunc_model.predict(tooth, params={"to": "old"}),
            model.translate(tooth, "old"),
        )
        assert np.array_equal(
            getattr(actual, "vertices", actual), getattr(expected, "vertices", expected)
        )
    assert not [
        path for path in get_data_directory().rglob("*") if path.suffix in (".pkl", ".pickle")
    ]


def test_model_loads_from_s3(s3, model_path):
    with publish_directory(s3, "train", ()) as directory:
        shutil.copytree(model_path, directory, dirs_exist_ok=True)
    assert raydent.load(s3).domains == ["young", "old"]
    assert resolve_model(s3).version == resolve_model(str(model_path)).version


def test_loading_local_model_imports_neither_ray_nor_mlflow(model_path):
    script = (
        "import sys, raydent; raydent.load(sys.argv[1]); print({'ray', 'mlflow'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model_path]).strip() == b"set()"


def test_local_model_version_depends_on_content(model_path, other_model_path, tmp_path):
    copied_path = shutil.copytree(model_path, tmp_path / "same")
    assert resolve_model(str(copied_path)).version == resolve_model(str(model_path)).version
    assert resolve_model(str(other_model_path)).version != resolve_model(str(model_path)).version


def test_invalid_arguments_do_not_create_registry(model_path, tmp_path):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "sweep.json").write_text("{}")
    for message, options in {
        "nothing is registered": {"model": "models:/molars@champion"},
        "is not a raydent model": {"model": tmp_path},
        "write runs:/RUN_ID/model": {"model": "runs:/1"},
        "this sweep has no best/": {"model": tmp_path / "sweep"},
        "--name": {"name": "it's"},
        "--alias": {"alias": "latest"},
        "--tag digest: raydent or MLflow sets": {"tags": {"digest": "1"}},
        "--tag a'b: a key is": {"tags": {"a'b": "1"}},
        "only with --if-better": {"dataset": tmp_path},
    }.items():
        with pytest.raises(RaydentError, match=message):
            register_model(**{"model": model_path, "name": "molars"} | options)
    assert not get_data_directory().exists()


def test_unreachable_server_error_omits_password(unreachable_server):
    with pytest.raises(RaydentError, match="does not respond") as error_info:
        resolve_model("models:/molars@champion")
    assert "secret" not in str(error_info.value)

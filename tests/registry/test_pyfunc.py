"""The pyfunc, in Python and through MLflow's scoring server, and its logged wheel."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import trimesh
from fastapi.testclient import TestClient
from mlflow import pyfunc
from mlflow.pyfunc import scoring_server
from uv import find_uv_bin

from raydent import ScanError
from raydent.geometry.mesh_io import parse_scan, serialize_ply
from raydent.registry.pyfunc_export import save_pyfunc
from raydent.teeth.simulator import SimulatedMolar

TOOTH = SimulatedMolar(3).generate_scan(20, 24)
PLY_BYTES = serialize_ply(TOOTH)
MESH_RECORD = {"vertices": TOOTH.vertices.tolist(), "faces": TOOTH.faces.tolist()}
PARAMS = {"to": "old", "from": "young"}


@pytest.fixture(scope="module")
def pyfunc_path(model_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    for name in ("uv.lock", "pyproject.toml"):
        (directory / name).write_text("")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        save_pyfunc(shutil.copytree(model_path, directory / "model"), directory / "pyfunc")
    return directory / "pyfunc"


@pytest.fixture(scope="module")
def pyfunc_model(pyfunc_path):
    return pyfunc.load_model(str(pyfunc_path))


@pytest.fixture(scope="module")
def post_inputs(pyfunc_model):
    http_client = TestClient(scoring_server.init(pyfunc_model))
    return lambda inputs, params=PARAMS: http_client.post(
        "/invocations", json={"inputs": inputs, "params": params}
    )


def test_signature_describes_the_input_example_and_its_result(
    pyfunc_model, pyfunc_path, post_inputs
):
    signature = pyfunc_model.metadata.signature
    example = json.loads((pyfunc_path / "serving_input_example.json").read_text())
    (record,), (result,) = example["inputs"], post_inputs(**example).json()["predictions"]
    assert set(record) <= set(signature.inputs.input_names())
    assert set(result) <= set(signature.outputs.input_names())
    assert result["volume_change_mm3"] < 0


def test_server_translates_meshes_files_and_clouds(post_inputs, model):

    expected = model.predict_change(trimesh.Trimesh(**MESH_RECORD, process=False), "old")
    file_record = {"file": base64.b64encode(PLY_BYTES).decode(), "format": "ply"}
    response = post_inputs([MESH_RECORD, {"file": "?", "format": "stl"}, file_record])
    from_arrays, rejected, from_file = response.json()["predictions"]
    np.testing.assert_allclose(from_arrays["vertices"], expected.mesh.vertices, atol=1e-6)
    assert from_arrays["faces"] == MESH_RECORD["faces"]
    assert from_arrays["volume_change_mm3"] == expected.volume_change_mm3
    assert rejected == {"rejection_reason": "`file` is a string but not base64"}
    content = base64.b64decode(from_file["file"])
    assert b"SYNTHETIC" in content
    vertices = parse_scan(content, "aged.ply").surface.vertices
    np.testing.assert_allclose(vertices, expected.mesh.vertices, atol=1e-3)
    cloud = post_inputs(MESH_RECORD["vertices"]).json()["predictions"]
    np.testing.assert_allclose(cloud, model.translate(TOOTH.vertices, "old"), atol=1e-6)


def test_server_returns_the_cause_without_the_scan(post_inputs, tmp_path):
    (path := tmp_path / "tooth.ply").write_bytes(PLY_BYTES)
    in_metres = (TOOTH.vertices / 1000).tolist()
    for inputs, params, cause in [
        (in_metres, PARAMS, "mm"),
        ({"vertices": in_metres}, PARAMS, "mm"),
        (MESH_RECORD, {"to": "ancient"}, "ancient"),
        (MESH_RECORD, {}, "params['to'] is required"),
        ({"file": "AAAA"}, PARAMS, "format=None is not one of"),
        ({"points": in_metres}, PARAMS, "either `vertices` or `file`"),
        (str(path), PARAMS, "must be (N, 3) points"),
        ([str(path)], PARAMS, "must be (N, 3) points"),
    ]:
        response = post_inputs(inputs, params)
        assert response.status_code == 400 and len(response.text) < 500
        assert cause in response.json()["message"]


def test_data_frame_gives_one_row_per_sample(pyfunc_model):
    table = pd.DataFrame([{"file": PLY_BYTES, "format": "ply"}, MESH_RECORD])
    results = pyfunc_model.predict(table, params=PARAMS | {"samples": 2})
    assert results["sample"].tolist() == [1, 2, 1, 2]
    assert (
        results["file"][0].startswith(b"ply") and results["vertices"][2] != results["vertices"][3]
    )
    with pytest.raises(ScanError):
        pyfunc_model.predict(TOOTH.vertices / 1000, params=PARAMS)


def test_logged_wheel_installs_offline_and_loads_the_model(pyfunc_path, tmp_path):
    requirements = (pyfunc_path / "requirements.txt").read_text().splitlines()
    (wheel,) = [line for line in requirements if "raydent" in line]
    assert wheel.endswith(".whl") and not (pyfunc_path / "uv.lock").exists()
    root = Path(__file__).parents[2]
    expected_names = {
        path.relative_to(root).as_posix()
        for path in (root / "raydent").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    names = set(ZipFile(pyfunc_path / wheel).namelist())
    assert expected_names <= names and "raydent/sweeps/diffusion.yaml" in names

    site = tmp_path / "site"
    install = [
        find_uv_bin(),
        "pip",
        "install",
        "--offline",
        "--no-deps",
        "--no-cache",
        "--target",
        site,
    ]
    subprocess.run([*install, "--python", sys.executable, wheel], cwd=pyfunc_path, check=True)
    # The installed copy repacks itself, as a wheel or git installation does.
    script = (
        "import sys, mlflow.pyfunc; mlflow.pyfunc.load_model(sys.argv[1]);"
        "from raydent.registry import wheel;"
        "print(wheel.__file__, wheel.build_wheel('raydent')[0].as_posix(), sep='\\n')"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, pyfunc_path],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site), "MLFLOW_DISABLE_TELEMETRY": "true"},
        text=True,
    )
    module_path, repacked_wheel = output.splitlines()[-2:]
    assert Path(module_path).is_relative_to(site) and repacked_wheel == wheel

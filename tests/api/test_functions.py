"""The functions that `raydent` exports."""

import inspect
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
import typer

import raydent
from raydent.cli import app
from raydent.geometry.mesh_io import read_scan
from raydent.teeth.simulator import SimulatedMolar
from tests.serving.clients import find_free_port

FUNCTION_NAMES = {
    "compare": "compare_scans",
    "demo": "run_demo",
    "evaluate": "evaluate_model",
    "prepare": "prepare_dataset",
    "register": "register_model",
    "reproduce": "reproduce_paper",
    "serve": "serve_model",
    "simulate": "simulate_teeth",
    "sweep": "run_sweep",
    "train": "train_model",
    "translate": "translate_scans",
}
# `from` is reserved, and a repeatable option is one mapping.
RENAMED_OPTIONS = {"from": "source", "limit": "limits", "tag": "tags"}
ENVIRONMENT_OPTIONS = {"dashboard", "dashboard_port"}  # They set RAYDENT_DASHBOARD_PORT.


def test_every_option_of_every_command_is_a_keyword():
    for name, command in typer.main.get_command(app).commands.items():
        assert FUNCTION_NAMES[name] in raydent.__all__
        keywords = inspect.signature(getattr(raydent, FUNCTION_NAMES[name])).parameters
        flags = [flag for option in command.params for flag in option.opts if flag[:2] == "--"]
        options = {flag[2:].replace("-", "_") for flag in flags} - ENVIRONMENT_OPTIONS
        assert {RENAMED_OPTIONS.get(option, option) for option in options} <= set(keywords), name


def test_all_exports_resolve():
    assert all(getattr(raydent, name) for name in raydent.__all__)
    assert set(raydent.__all__) <= set(dir(raydent))
    assert re.fullmatch(r"\d+\.\d+\.\d+", raydent.__version__)
    assert not hasattr(raydent, "train_models")


def test_invalid_keyword_is_named_before_anything_is_written(tmp_path):
    with pytest.raises(raydent.RaydentError, match="teeth=0 must be an integer of at least 1"):
        raydent.simulate_teeth(tmp_path / "out", teeth=0)
    with pytest.raises(raydent.RaydentError, match=r"workers=1\.5"):
        raydent.train_model("dataset", tmp_path / "out", workers=1.5)
    assert not list(tmp_path.iterdir())


def test_compare_scans_takes_meshes_points_and_paths(tmp_path):
    before, after = (
        trimesh.Trimesh(scan.vertices, scan.faces, process=False)
        for scan in SimulatedMolar(3).generate_series([20, 60], 80)
    )
    after.apply_transform(trimesh.transformations.euler_matrix(0.5, 1, 2))
    result = raydent.compare_scans(before, after, tmp_path / "out")
    assert result.volume_mm3 < -3 and result.change_mm.shape == (len(after.vertices),)
    for name, value in json.loads((tmp_path / "out" / "change.json").read_text()).items():
        assert np.array_equal(getattr(result, name), value)
    assert np.array_equal(
        read_scan(tmp_path / "out" / "after_aligned.ply").surface.faces, after.faces
    )

    before.export(path := tmp_path / "before.stl")
    for pair in [
        (str(path), after),
        (np.array(before.vertices), trimesh.PointCloud(after.vertices)),
    ]:
        assert raydent.compare_scans(*pair).volume_mm3 == pytest.approx(result.volume_mm3, rel=0.1)
    with pytest.raises(raydent.ScanError, match=r"^after: "):
        raydent.compare_scans(before, trimesh.creation.box())


def test_serve_model_rejects_a_ray_that_already_serves(monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.serve.status", lambda: SimpleNamespace(proxies={"node": "HEALTHY"}))
    with (
        pytest.raises(raydent.RaydentError, match="Ray Serve is already running"),
        raydent.serve_model("model", port=find_free_port()),
    ):
        pass

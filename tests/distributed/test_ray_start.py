import ray

from raydent.directories import get_data_directory
from raydent.distributed import ray_runtime


def test_data_directory_does_not_move_while_ray_starts(monkeypatch, tmp_path):
    monkeypatch.delenv("RAYDENT_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    directories = []
    monkeypatch.setattr(ray, "init", lambda *_, **__: directories.append(get_data_directory()))
    ray_runtime._start_local_ray(tmp_path, {})
    assert directories == [get_data_directory()] == [tmp_path / "user/.raydent"]

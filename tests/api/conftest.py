import pytest
import trimesh

from raydent.teeth.simulator import SimulatedMolar
from tests.data.test_jaws import simulate_arch, write_jaw


@pytest.fixture(scope="session")
def young_meshes():
    scans = [SimulatedMolar(seed).generate_scan(20, ring_count=30) for seed in (900, 901)]
    return [trimesh.Trimesh(scan.vertices, scan.faces, process=False) for scan in scans]


@pytest.fixture(scope="session")
def jaw_path(tmp_path_factory):
    return write_jaw(tmp_path_factory.mktemp("jaw") / "jaw.obj", *simulate_arch())

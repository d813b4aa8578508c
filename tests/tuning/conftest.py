import pytest
import yaml

from raydent.tuning.sweep_file import read_sweep_file
from tests.s3_server import s3, s3_endpoint  # noqa: F401


@pytest.fixture
def make_sweep_settings(tiny_settings, tmp_path):
    def write_and_read_settings(space, **extra_fields):
        path = tmp_path / "sweep.yaml"
        path.write_text(yaml.safe_dump({"space": space, **extra_fields}))
        return read_sweep_file(path, tiny_settings)[0]

    return write_and_read_settings

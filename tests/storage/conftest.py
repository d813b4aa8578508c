import pytest

from tests.s3_server import s3, s3_endpoint  # noqa: F401


@pytest.fixture(params=["disk", "s3"])
def location(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "out")

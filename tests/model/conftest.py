from tests.model.scaled_outcomes import mismatched_rows, single_outcome  # noqa: F401
from tests.s3_server import s3, s3_endpoint  # noqa: F401
from tests.storage.conftest import location  # noqa: F401

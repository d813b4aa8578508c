from tests.s3_server import s3, s3_endpoint  # noqa: F401

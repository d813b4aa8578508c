"""Store datasets, models, results and checkpoints in a local directory or under an S3 prefix."""

from raydent.storage.blob_store import Location, is_remote, open_blob_store
from raydent.storage.download import ensure_local_copy
from raydent.storage.output import open_output, publish_directory

__all__ = [
    "Location",
    "ensure_local_copy",
    "is_remote",
    "open_blob_store",
    "open_output",
    "publish_directory",
]

"""An in-memory copy of one model version, unaffected by later changes on disk."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from raydent.errors import RaydentError
from raydent.model.model import Model
from raydent.model.serialization import MODEL_FILES
from raydent.registry import resolve_model


@dataclass(frozen=True)
class ModelSnapshot:
    """The contents of a model's files, by file name."""

    version: str  # For display.
    digest: str  # SHA-256 of `files`: equal digests mean equal models, whatever their source.
    files: Mapping[str, bytes]

    def load_model(self, device: str = "cpu") -> Model:
        """Load the model onto `device`. Raises `RaydentError` if the files are invalid."""
        with tempfile.TemporaryDirectory(prefix="raydent-") as directory:
            for name, content in self.files.items():
                Path(directory, name).write_bytes(content)
            try:
                return Model.load(directory, device)
            except RaydentError as error:
                raise RaydentError(str(error).replace(directory, f"model {self.version}")) from None


def fetch_snapshot(source: str) -> ModelSnapshot:
    """Read the model currently at the URI `source`. Raises `RaydentError` if a file is missing."""
    resolved_model = resolve_model(source)
    try:
        files = {
            name: (resolved_model.directory / name).read_bytes() for name in sorted(MODEL_FILES)
        }
    except OSError as error:
        name = Path(error.filename).name
        raise RaydentError(f"{source}: is not a raydent model: {name}: {error.strerror}") from None
    return ModelSnapshot(
        resolved_model.version, hashlib.sha256(b"".join(files.values())).hexdigest(), files
    )

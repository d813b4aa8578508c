"""Resolve a MODEL: a directory, `s3://bucket/prefix`, `models:/name@alias` or `runs:/ID/model`."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from raydent.storage import ensure_local_copy

_FILE_PATTERNS = ("model.json", "template.safetensors", "weights.safetensors")


@dataclass(frozen=True)
class ResolvedModel:
    """The local files and the version label of a model."""

    directory: Path
    version: str  # `name/3` for a registered model, and otherwise a digest of its files.


def resolve_model(model: str) -> ResolvedModel:
    """Locate `model`, downloading it if necessary. An alias is resolved again on every call.

    Raises `RaydentError` if a remote or registered model cannot be fetched.
    """
    if model.startswith("models:"):
        from raydent.registry.model_versions import fetch_model_version

        return ResolvedModel(*fetch_model_version(model))
    if model.startswith("runs:"):
        from raydent.registry.model_versions import fetch_run_model

        directory = fetch_run_model(model)
    else:
        directory = ensure_local_copy(model, _FILE_PATTERNS)
    return ResolvedModel(directory, compute_model_digest(directory))


def compute_model_digest(directory: Path) -> str:
    """Return 12 hexadecimal digits that identify the model files in `directory`."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]

"""Recognize a dataset that `prepare` has already written from the same inputs and options."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from raydent.data.input_files import InputFile, compute_content_id
from raydent.data.manifest import ManifestEntry
from raydent.records import compute_digest
from raydent.storage.output import Output
from raydent.teeth.fdi import FdiNumber

_RECORD_NAME = "dataset.json"


def compute_input_digest(
    entries: Sequence[ManifestEntry], files: Sequence[InputFile], options: object
) -> str:
    """Return a digest of `entries`, the content of `files`, `options` and raydent's version."""
    content_ids = list(map(compute_content_id, files))
    return compute_digest(ascii((version("raydent"), entries, content_ids, options)))


def describe_dataset(
    directory: Path, digest: str, entries: Sequence[ManifestEntry]
) -> dict[str, object]:
    """Return the records' results for the dataset in `directory`, whose inputs have `digest`."""
    paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
    result = {
        "digest": digest,
        "files": [path.relative_to(directory).as_posix() for path in paths],
        "entries": [
            vars(entry) | {"tooth": entry.tooth and entry.tooth.number} for entry in entries
        ],
    }
    return {_RECORD_NAME: result}


def find_finished_entries(output: Output, digest: str) -> list[ManifestEntry] | None:
    """Return the entries of the dataset in `output` if it is intact and its inputs had `digest`."""
    record = output.records.get(_RECORD_NAME)
    result = record.result if record and isinstance(record.result, dict) else {}
    if result.get("digest") != digest or not output.is_unchanged(result["files"]):
        return None
    return [
        ManifestEntry(**fields | {"tooth": fields["tooth"] and FdiNumber(fields["tooth"])})
        for fields in result["entries"]
    ]

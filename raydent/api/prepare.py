"""`raydent prepare`."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import partial

from raydent.api.arguments import PathArgument, parse_tooth, require_integers
from raydent.data import prepare
from raydent.data.age_bands import AgeBands
from raydent.data.manifest import ManifestEntry
from raydent.distributed.batch_workers import open_batch_workers
from raydent.process_state import restore_process_state
from raydent.report.dataset_preview import render_dataset_preview


@dataclass(frozen=True)
class PreparedDataset:
    """A dataset that was written. It can be passed wherever a dataset's path is expected."""

    location: str  # A directory or an S3 URI.
    domain_counts: dict[str | None, int]  # Accepted teeth. None counts those with no domain.
    rejected: list[ManifestEntry]  # Each has a `file` and a `rejection_reason`.

    def __fspath__(self) -> str:
        return self.location


@restore_process_state()
def prepare_dataset(
    scans: PathArgument,
    manifest: PathArgument,
    out: PathArgument,
    *,
    tooth: int | str | None = None,
    aligned: bool = False,
    bands: str | None = None,
    workers: int | None = None,
) -> PreparedDataset:
    """Check, register and sample the scans in the directory `scans` into a dataset at `out`.

    `tooth` selects that tooth on both sides. `aligned` asserts that the scans share one frame.
    `bands` gives each domain's ages, such as "young:-26,old:62-". All three locations may be on S3.
    With `workers`, or on a cluster, Ray Data processes the scans. Raises `RaydentError` if
    `manifest` is invalid or a domain is too small.
    """
    require_integers(1, workers=workers)
    results = prepare.prepare_dataset(
        scans,
        manifest,
        os.fspath(out),
        tooth=parse_tooth(tooth),
        aligned=aligned,
        bands=None if bands is None else AgeBands.from_string(bands),
        render_preview=render_dataset_preview,
        open_workers=partial(open_batch_workers, worker_count=workers),
    )
    entries = [result.entry for result in results]
    return PreparedDataset(
        os.fspath(out),
        dict(Counter(entry.domain or None for entry in entries if not entry.rejection_reason)),
        [entry for entry in entries if entry.rejection_reason],
    )

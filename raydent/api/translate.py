"""`raydent translate`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import raydent
from raydent.api.arguments import PathArgument, parse_tooth, require_integers
from raydent.data.input_files import open_input_file
from raydent.distributed.batch_workers import may_use_ray, open_batch_workers
from raydent.model.change_prediction import ChangeRecord
from raydent.model.file_translation import translate_files
from raydent.model.model import NO_CHANGE_NOTICE, SIMULATED_NOTICE
from raydent.model.translation_jobs import RejectedScan, TranslateOptions
from raydent.process_state import restore_process_state


@dataclass(frozen=True)
class TranslatedScans:
    """The outcome of `translate_scans`."""

    changes: list[ChangeRecord]  # This call's rows of changes.csv, one per tooth.
    rejected: list[RejectedScan]
    notices: list[str]  # Limitations of the model, to show beside its results.


@restore_process_state()
def translate_scans(
    model: PathArgument,
    scans: PathArgument | Iterable[PathArgument],
    out: PathArgument,
    *,
    to: str | float | None = None,
    source: str | float | None = None,
    manifest: PathArgument | None = None,
    years: float | None = None,
    samples: int | None = None,
    seed: int = 0,
    tooth: int | str | None = None,
    device: str = "cpu",
    workers: int | None = None,
    overwrite: bool = False,
) -> TranslatedScans:
    """Translate `scans`, which are files, directories or S3 URIs, into `out`. `source` is `--from`.

    With `workers`, or on a cluster, Ray Data processes the scans. Finished outputs are skipped. A
    scan that cannot be translated is listed in the result's `rejected`. Raises `RaydentError` for
    an invalid option or manifest.
    """
    require_integers(0, seed=seed)
    require_integers(1, workers=workers)
    paths = [scans] if isinstance(scans, str | os.PathLike) else scans
    # The driver of a cluster may have no GPU, so there the workers move the model.
    worker_device = device if may_use_ray(workers) else None
    loaded_model = raydent.load(model, "cpu" if worker_device else device)
    options = TranslateOptions(
        to=None if to is None else str(to),
        source=None if source is None else str(source),
        years=years,
        tooth=parse_tooth(tooth),
        manifest=None if manifest is None else open_input_file(manifest),
        sample_count=samples,
        seed=seed,
        overwrite=overwrite,
    )
    open_workers = partial(open_batch_workers, worker_count=workers, device=device, use_actors=True)
    rows, rejections = translate_files(
        loaded_model, list(paths), out, options, open_workers, worker_device
    )
    notices = [SIMULATED_NOTICE] if loaded_model.metadata.cohort.simulated else []
    if loaded_model.pipeline.translator.is_identity():
        notices.append(NO_CHANGE_NOTICE)
    return TranslatedScans(rows, rejections, notices)

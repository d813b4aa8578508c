"""A sweep's `--out`: the metadata that identifies the sweep, and its two outputs."""

import uuid
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import ValidationError, field_validator

from raydent.errors import RaydentError
from raydent.progress import print_message
from raydent.records import StrictModel
from raydent.storage import open_output
from raydent.storage.blob_store import Store
from raydent.storage.output import Output
from raydent.tracking.model_logging import TRAINED_MODEL_FILES
from raydent.tuning.results import RESULT_FILES
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_store import read_trial

STATE_DIRECTORY_NAME, BEST_DIRECTORY_NAME = "state", "best"
_METADATA_FILENAME = "sweep.json"


class SweepMetadata(StrictModel):
    """The content of sweep.json."""

    format: int = 1
    id: str
    data_hash: str
    search: SweepSettings
    builtin_name: str | None = None  # Empty for a user's file. None if it was not recorded.

    @field_validator("search", mode="before")
    @classmethod
    def _keep_first_score_version(cls, search: object) -> object:
        """A sweep that recorded no version has trials with scores of version 1."""
        return {"score_version": 1} | search if isinstance(search, dict) else search


def open_result_output(output_store: Store) -> AbstractContextManager[Output]:
    """Lock `output_store` for the leaderboard, the plots and `best.yaml`."""
    return open_output(
        str(output_store),
        "sweep",
        recognize_outputs=lambda: _recognize_files(output_store, RESULT_FILES),
    )


def open_best_output(
    output_store: Store, sources: Collection[Path]
) -> AbstractContextManager[Output]:
    """Lock `best/`. It has its own transactions, which a reader of the model can finish."""
    return open_output(
        str(output_store.get_child(BEST_DIRECTORY_NAME)),
        "sweep",
        sources=sources,
        recognize_outputs=lambda: _recognize_files(output_store, TRAINED_MODEL_FILES),
    )


def load_or_create_metadata(
    output_store: Store, sweep_settings: SweepSettings, data_hash: str, builtin_name: str
) -> SweepMetadata:
    """Return the sweep in `output_store`, which is created if there is none.

    Raises `RaydentError` if it has a different sweep, or a file that the sweep must not replace.
    """
    with open_result_output(output_store) as output:
        output.require_replaceable(RESULT_FILES)
        with open_best_output(output_store, ()) as best_output:
            best_output.require_replaceable(TRAINED_MODEL_FILES)
        if (content := output.store.read_blob(_METADATA_FILENAME)) is None:
            output.require_replaceable([f"{STATE_DIRECTORY_NAME}/trial-*"])
            metadata = SweepMetadata(
                id=uuid.uuid4().hex,
                data_hash=data_hash,
                search=sweep_settings,
                builtin_name=builtin_name,
            )
            output.write_files({_METADATA_FILENAME: metadata.model_dump_json(indent=2).encode()})
            return metadata
    try:
        metadata = SweepMetadata.model_validate_json(content)
    except ValidationError:
        raise RaydentError(
            f"{output_store}/{_METADATA_FILENAME}: cannot be read; choose another --out"
        ) from None
    if metadata.data_hash != data_hash:
        raise RaydentError(
            f"{output_store}: contains a sweep with a different dataset; choose another --out"
        )
    if not (keys := _list_differing_keys(metadata.search, sweep_settings)):
        return metadata
    is_same_builtin = builtin_name and metadata.builtin_name in (builtin_name, None)
    if is_same_builtin and _is_same_except_for_space(metadata.search, sweep_settings):
        print_message(f"Using the search space that {output_store} was started with")
        return metadata
    raise RaydentError(
        f"{output_store}: contains a sweep with different settings ({', '.join(keys)}); "
        "choose another --out"
    )


def _list_differing_keys(stored: SweepSettings, requested: SweepSettings) -> list[str]:
    first, second = stored.dump_active_settings(), requested.dump_active_settings()
    return [key for key in first | second if first.get(key) != second.get(key)]


def _is_same_except_for_space(stored: SweepSettings, requested: SweepSettings) -> bool:
    """A built-in name denotes other ranges, and another autoencoder, in other versions."""
    base = requested.base.model_copy(update={"autoencoder": stored.base.autoencoder})
    return all(
        stored.is_role_tuned(role) == requested.is_role_tuned(role)
        for role in ("autoencoder", "translator")
    ) and not _list_differing_keys(
        stored, requested.model_copy(update={"base": base, "space": stored.space})
    )


def _recognize_files(output_store: Store, names: Collection[str]) -> dict[str, bool]:
    """Identify the outputs of a sweep without an output record by its trials, as unverified."""
    has_trials = read_trial(output_store.get_child(STATE_DIRECTORY_NAME), 0) is not None
    return dict.fromkeys(names if has_trials else (), False)

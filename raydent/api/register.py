"""`raydent register`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from raydent.api.arguments import PathArgument
from raydent.errors import RaydentError
from raydent.process_state import restore_process_state
from raydent.registry.comparison import Comparison, compare_models
from raydent.registry.model_versions import open_registry
from raydent.registry.registration import Candidate, ensure_model_version, validate_version_options

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULT_ALIAS = "champion"


@dataclass(frozen=True)
class Registration:
    """A version in the registry. It can be passed wherever a model's path is expected."""

    uri: str  # models:/NAME/VERSION
    version: int
    run_id: str | None  # The run that trained it or, if the store has none, that imported it.
    trial_id: str | None  # For the best model of a sweep.
    alias: str | None
    is_promoted: bool  # Whether `alias` now names this version.
    comparison: Comparison | None  # With `if_better`, if `alias` named a version before.

    def __fspath__(self) -> str:
        return self.uri


@restore_process_state()
def register_model(
    model: PathArgument,
    name: str,
    *,
    alias: str | None = None,
    if_better: bool = False,
    dataset: PathArgument | None = None,
    description: str | None = None,
    tags: Mapping[str, object] | None = None,
) -> Registration:
    """Add `model` to MLflow's registry as a version of `name`, and point `alias` at it.

    `model` is a model, a sweep's directory or `runs:/ID/model`. Files that are already a version of
    `name` are not added again; `description` and `tags` then update that version. With `if_better`,
    `alias` defaults to "champion" and moves only if `model` scores better than its current version
    on the validation teeth of `dataset`, by default the dataset that `model` was trained on.

    Raises `RaydentError` for an invalid argument, for models that cannot be compared, or if MLflow
    fails.
    """
    if if_better and alias is None:
        alias = _DEFAULT_ALIAS
    version_tags = {key: str(value) for key, value in (tags or {}).items()}
    validate_version_options(name, alias, description, version_tags)
    dataset_location = None if dataset is None else os.fspath(dataset)
    if dataset_location is not None and not if_better:
        raise RaydentError(f"--dataset {dataset_location}: is used only with --if-better")
    candidate = Candidate.from_location(os.fspath(model))
    with open_registry(f"models:/{name}") as client:
        comparison = None
        # Scoring takes seconds, so it is repeated if another command moved the alias meanwhile.
        while if_better and (current_uri := _find_alias_target(client, name, alias)):
            if comparison and comparison.current_uri == current_uri:
                break
            comparison = compare_models(candidate.model, current_uri, dataset_location)
        version = ensure_model_version(client, candidate, name)
        uri = f"models:/{name}/{version.version}"
        is_current = comparison is not None and comparison.current_uri == uri
        is_promoted = bool(alias) and (
            comparison is None or is_current or comparison.is_candidate_better
        )
        if comparison and not is_current:
            version_tags |= {f"comparison.{k}": str(v) for k, v in asdict(comparison).items()}
        for key, value in version_tags.items():
            client.set_model_version_tag(name, version.version, key, value)
        if description is not None:
            client.update_model_version(name, version.version, description)
        if alias and is_promoted:
            client.set_registered_model_alias(name, alias, version.version)
    trial_id = version.tags.get("trial_id")
    return Registration(
        uri, int(version.version), version.run_id, trial_id, alias, is_promoted, comparison
    )


def _find_alias_target(client: MlflowClient, name: str, alias: str | None) -> str | None:
    """Return the URI of the version that `alias` names, or None if there is none."""
    if not client.search_registered_models(f"name = '{name}'"):
        return None
    number = client.get_registered_model(name).aliases.get(alias)
    return f"models:/{name}/{number}" if number else None

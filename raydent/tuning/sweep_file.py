"""Read and validate a sweep file. docs/sweeps.md describes the format."""

import difflib
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator

from raydent.errors import RaydentError
from raydent.model.settings import ModelSettings
from raydent.networks.registry import DEFAULT_AUTOENCODER, FALLBACK_AUTOENCODER
from raydent.networks.settings import UserSettings, reject_ambiguous_number
from raydent.tracking.tracker import flatten_mapping
from raydent.training.config import (
    apply_fallback_autoencoder,
    apply_overrides,
    format_settings_error,
)
from raydent.training.network_selection import (
    check_network_blocks,
    find_fallback_reason,
    list_configured_blocks,
)
from raydent.training.yaml_loader import read_mapping
from raydent.tuning.search_space import (
    AshaSettings,
    MetricMode,
    MetricName,
    ParameterRange,
    ParameterValue,
    ResourceRequest,
    SweepOptions,
    SweepSettings,
    TrialParameters,
    contains_value,
    list_choices,
)

_ROLES = ("autoencoder", "translator")
# A trial measures these metrics only if the role is tuned.
_ROLE_BY_METRIC = {
    "gap_mm": "translator",
    "move_mm": "translator",
    "reconstruction_mm": "autoencoder",
}


class _SweepFile(UserSettings):
    trials: PositiveInt = 20
    settings: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any] = Field(min_length=1)
    asha: AshaSettings = AshaSettings()
    # These keys have the names of Ray Tune's options.
    metric: MetricName = "score_mm"
    mode: MetricMode = "min"
    time_budget_s: PositiveFloat | None = None
    resources_per_trial: ResourceRequest = ResourceRequest()
    points_to_evaluate: list[dict[str, Any]] = Field(default_factory=list)

    @field_validator("time_budget_s", mode="before")
    @classmethod
    def _check_time_budget(cls, value: Any) -> Any:
        reject_ambiguous_number(value, is_integer=True)  # 3.600 is an hour in many locales.
        return value


def read_sweep_file(
    path: Path, settings: ModelSettings, config: Path | None = None
) -> tuple[SweepSettings, SweepOptions]:
    """Return the sweep that `path` defines over `settings`, and its options.

    `config` is the file that `settings` came from. It must match the networks that trials train.
    Raises `RaydentError` for an invalid key, value or bound.
    """
    resolved_path = _resolve_sweep_file(path, settings)
    sweep_file = _parse_sweep_file(read_mapping(resolved_path), str(path))
    config_overrides = read_mapping(config) if config else {}
    base = apply_overrides(settings, sweep_file.settings, f"{path}: settings")
    choices = [str(name) for role in _ROLES for name in list_choices(sweep_file.space, role)]
    base = base.add_plugin_blocks([*sweep_file.space, *choices])
    base_sweep = SweepSettings(base=base, space={})
    space = {
        key: _parse_search_range(base_sweep, key, raw_range, str(path))
        for key, raw_range in sweep_file.space.items()
    }
    if "autoencoder" not in {*config_overrides, *sweep_file.settings}:
        base = apply_fallback_autoencoder(base, _find_sweep_fallback_reason(sweep_file, base))
    sweep_settings = SweepSettings(
        base=base, space=space, asha=sweep_file.asha, metric=sweep_file.metric, mode=sweep_file.mode
    )
    blocks_by_role = {role: sweep_settings.list_settings_blocks(role) for role in _ROLES}
    for key in space:
        if not any(key.partition(".")[0] in blocks for blocks in blocks_by_role.values()):
            networks = f"{base.autoencoder} and {base.translator_block}"
            raise RaydentError(f"{path}: {key}: has no effect, as this sweep trains {networks}")
    for role, blocks in blocks_by_role.items():
        check_network_blocks(sweep_file.settings, role, blocks, f"{path}: settings")
        check_network_blocks(config_overrides, role, blocks, str(config))
    _require_measurable_metric(sweep_settings, f"{path}: metric: {sweep_file.metric}")
    if (point_count := len(sweep_file.points_to_evaluate)) >= sweep_file.trials:
        raise RaydentError(
            f"{path}: trials: {sweep_file.trials} is too few for the initial settings and "
            f"{point_count} points_to_evaluate; set it to at least {point_count + 1}"
        )
    return sweep_settings, SweepOptions(
        trial_count=sweep_file.trials,
        time_budget_s=sweep_file.time_budget_s,
        resources=sweep_file.resources_per_trial,
        initial_points=tuple(
            _parse_initial_point(sweep_settings, point, f"{path}: points_to_evaluate.{index}")
            for index, point in enumerate(sweep_file.points_to_evaluate)
        ),
        builtin_name="" if resolved_path == path else resolved_path.stem,
    )


def _parse_sweep_file(content: dict[str, Any], origin: str) -> _SweepFile:
    for key in content:
        if key not in _SweepFile.model_fields:
            valid_keys = ", ".join(_SweepFile.model_fields)
            raise RaydentError(f"{origin}: {key}: unknown key; the keys are {valid_keys}")
    try:
        return _SweepFile.model_validate(content)
    except ValidationError as error:
        raise RaydentError(f"{origin}: {format_settings_error(error)}") from None


def _require_measurable_metric(sweep_settings: SweepSettings, origin: str) -> None:
    role = _ROLE_BY_METRIC.get(sweep_settings.metric)
    if role and not sweep_settings.is_role_tuned(role):
        raise RaydentError(f"{origin} is not measured, as `space` has no key of the {role}")
    if sweep_settings.metric == "validation_loss" and sweep_settings.space.keys() & _ROLES:
        raise RaydentError(f"{origin} is not comparable between networks; use score_mm")


def _parse_initial_point(
    sweep_settings: SweepSettings, raw_point: dict[str, Any], origin: str
) -> TrialParameters:
    """Return `raw_point`, with the initial settings' values for the keys that it omits."""
    point = flatten_mapping(raw_point)
    for key in point:
        if key not in sweep_settings.space:
            valid_keys = ", ".join(sweep_settings.space)
            raise RaydentError(f"{origin}: {key}: is not in `space`, which has {valid_keys}")
    values = flatten_mapping(sweep_settings.build_settings(point, origin).model_dump())
    for key in point:
        if not contains_value(sweep_settings.space[key], values[key]):
            raise RaydentError(f"{origin}: {key}: {values[key]} is outside its range in `space`")
    return {key: values[key] for key in sweep_settings.space}


def _find_sweep_fallback_reason(sweep_file: _SweepFile, base: ModelSettings) -> str | None:
    """Return why the first trial cannot have the default autoencoder, or None if it can."""
    if autoencoders := list_choices(sweep_file.space, "autoencoder"):
        is_searched = DEFAULT_AUTOENCODER in autoencoders
        return None if is_searched else f"{DEFAULT_AUTOENCODER} is not in the search space"
    return find_fallback_reason(
        list_configured_blocks(sweep_file.settings)
        + [key.partition(".")[0] for key in sweep_file.space],
        [base.translator, *list_choices(sweep_file.space, "translator")],
    )


def _resolve_sweep_file(path: Path, settings: ModelSettings) -> Path:
    """Return `path` if it exists, or else the built-in file that it names, such as `diffusion`.

    The built-in file is the one for the autoencoder of `settings`.
    """
    if path.is_file():
        return path
    package_directory = Path(__file__).parents[1]
    # The directory is inside the package in a wheel, and next to it in a checkout.
    directory = (
        package_directory / "sweeps"
        if (package_directory / "sweeps").is_dir()
        else package_directory.with_name("sweeps")
    )
    if settings.autoencoder != DEFAULT_AUTOENCODER:
        directory /= FALLBACK_AUTOENCODER
    builtin_files = sorted(directory.glob("*.yaml"))
    for file in builtin_files:
        if path in (Path(file.stem), Path("sweeps", file.name)):
            return file
    names = ", ".join(file.stem for file in builtin_files)
    raise RaydentError(f"{path}: no such file; the built-in search spaces are {names}")


def _parse_search_range(
    base_sweep: SweepSettings, key: str, raw_range: Any, origin: str
) -> ParameterRange | list[ParameterValue]:
    base_values = flatten_mapping(base_sweep.base.model_dump())
    if key not in base_values:
        child_keys = [name for name in base_values if name.startswith(f"{key}.")]
        suggestions = child_keys or difflib.get_close_matches(key, base_values, 1)
        hint = f"; did you mean {suggestions[0]}?" if suggestions else ""
        raise RaydentError(f"{origin}: {key}: unknown key{hint}")

    def validate_value(value: Any) -> ParameterValue:
        return flatten_mapping(base_sweep.build_settings({key: value}, origin).model_dump())[key]

    if isinstance(raw_range, list) and raw_range:
        return list(dict.fromkeys(map(validate_value, raw_range)))
    if not isinstance(raw_range, dict) or isinstance(base_values[key], bool | str):
        range_hint = "" if isinstance(base_values[key], bool | str) else ", or {low: A, high: B}"
        raise RaydentError(f"{origin}: {key}: give a list of choices{range_hint}")
    try:
        parameter_range = ParameterRange.model_validate(raw_range)
    except ValidationError as error:
        raise RaydentError(f"{origin}: {key}: {format_settings_error(error)}") from None
    for name, value in raw_range.items():
        try:
            if name != "log":
                reject_ambiguous_number(value, is_integer=isinstance(base_values[key], int))
        except ValueError as error:
            raise RaydentError(f"{origin}: {key}: {name}: {error} (got {value!r})") from None
    validate_value(parameter_range.low), validate_value(parameter_range.high)
    if isinstance(base_values[key], int):
        second_value = parameter_range.low + (parameter_range.step or 1)
        base_sweep.build_settings(
            {key: second_value}, f"{origin}: {second_value:g} is in the range, which needs a step"
        )
    return parameter_range

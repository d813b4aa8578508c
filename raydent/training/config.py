"""Load settings from a preset, a config file and command-line flags."""

import reprlib
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from raydent.errors import RaydentError
from raydent.model.settings import ModelSettings
from raydent.networks.registry import DEFAULT_AUTOENCODER, FALLBACK_AUTOENCODER
from raydent.progress import print_message
from raydent.records import merge_mappings
from raydent.training.fine_tuning import dump_architecture, require_same_architecture
from raydent.training.network_selection import (
    NestedMapping,
    check_network_blocks,
    find_fallback_reason,
    list_configured_blocks,
)
from raydent.training.yaml_loader import read_mapping

PRESETS = ("quick", "full", "paper")
_REPRODUCE_BLOCKS = ("vfnet", "logan", "cyclegan", "plain_ddib")


def load_settings(
    preset: str | None,
    config: Path | None = None,
    source: ModelSettings | None = None,
    **flags: Any,
) -> ModelSettings:
    """Apply the preset, then the `config` file, then the `flags` that are not None.

    A caller that passes the `autoencoder` or `translator` flag, even as None, trains only the
    selected network, so `config` must not be written for another one. `source`, the settings of
    a pretrained model, replaces the preset's networks, and the rest must not contradict it.
    """
    preset = preset or ("full" if torch.cuda.is_available() else "quick")
    if preset not in PRESETS:
        raise RaydentError(f"--preset {preset}: choose one of {', '.join(PRESETS)}")
    overrides = read_mapping(config) if config else {}
    defaults = merge_mappings(_load_preset(preset), dump_architecture(source) if source else {})
    settings = apply_overrides(ModelSettings.model_validate(defaults), overrides, str(config))
    for name, value in flags.items():
        if value is not None:
            settings = apply_overrides(settings, {name: value}, f"--{name} {value}")
    if source:
        require_same_architecture(settings, source)
    elif "autoencoder" not in overrides and flags.get("autoencoder") is None:
        reason = find_fallback_reason(list_configured_blocks(overrides), [settings.translator])
        settings = apply_fallback_autoencoder(settings, reason)
    selected_blocks = {"autoencoder": settings.autoencoder, "translator": settings.translator_block}
    for role, selected in selected_blocks.items():
        if role in flags:
            check_network_blocks(overrides, role, [selected], str(config))
        elif role in overrides:  # The caller may be `reproduce`, which trains several networks.
            trained_blocks = [selected, *(name for name in _REPRODUCE_BLOCKS if name in overrides)]
            check_network_blocks(overrides, role, trained_blocks, str(config), report=False)
    for name in selected_blocks.values():
        _check_block_keys(overrides, settings, name, str(config))
    return settings


def apply_fallback_autoencoder(settings: ModelSettings, reason: str | None) -> ModelSettings:
    """If there is a `reason`, print it and replace the default autoencoder by the fallback."""
    if reason is None or settings.autoencoder != DEFAULT_AUTOENCODER:
        return settings
    print_message(f"Using autoencoder {FALLBACK_AUTOENCODER}, because {reason}")
    return apply_overrides(settings, {"autoencoder": FALLBACK_AUTOENCODER})


def apply_overrides(
    settings: ModelSettings, overrides: NestedMapping, origin: str = "settings"
) -> ModelSettings:
    """Return `settings` merged with `overrides`. Raises `RaydentError`, naming `origin`."""
    try:
        return ModelSettings.model_validate(merge_mappings(settings.model_dump(), overrides))
    except ValidationError as error:
        raise RaydentError(f"{origin}: {format_settings_error(error)}") from None


def format_settings_error(error: ValidationError) -> str:
    """Return one line with the key, the cause and the value of each validation failure."""
    descriptions = []
    for failure in error.errors():
        cause = failure["msg"].removeprefix("Value error, ")
        if failure["type"] == "extra_forbidden":
            cause = "unknown key"
        elif failure["type"] in ("model_type", "dict_type"):
            cause = "expected a block of `key: value` settings"
        if failure["type"] != "extra_forbidden" and not isinstance(failure["input"], dict):
            cause += f" (got {reprlib.Repr(maxlevel=2).repr(failure['input'])})"
        key = ".".join(map(str, failure["loc"]))
        descriptions.append(f"{key}: {cause}" if key else cause)
    return "; ".join(descriptions)


def _check_block_keys(
    overrides: NestedMapping, settings: ModelSettings, name: str, origin: str
) -> None:
    """Report or reject the keys in `overrides` that the network `name` does not use."""
    try:
        notice = getattr(settings, name).check_overrides(name, overrides.get(name, {}))
    except ValueError as error:
        raise RaydentError(f"{origin}: {error}") from None
    if notice:
        print_message(f"{origin}: {notice}")


def _load_preset(name: str) -> NestedMapping:
    """Return preset `name`. `quick` is complete, and the other presets override it."""
    directory = Path(__file__).with_name("presets")
    return merge_mappings(
        read_mapping(directory / "quick.yaml"), read_mapping(directory / f"{name}.yaml")
    )

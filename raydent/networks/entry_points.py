"""Load the networks that other installed packages register. See docs/plugins.md.

A plug-in is imported only when a flag, a file or a model gives its name, so one that is broken or
merely installed affects nothing else. That name is only compared with those of entry points.
"""

import inspect
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple

from raydent.errors import PluginError, format_error_cause
from raydent.networks.autoencoder import AutoencoderSettings
from raydent.networks.settings import NetworkSettings, TrainingSettings
from raydent.networks.translator import TranslatorSettings

ENTRY_POINT_GROUPS = {"autoencoder": "raydent.autoencoders", "translator": "raydent.translators"}
_BASE_CLASSES = {"autoencoder": AutoencoderSettings, "translator": TranslatorSettings}


class Plugin(NamedTuple):
    """A loaded entry point."""

    role: str  # "autoencoder" or "translator".
    settings_class: type[NetworkSettings]
    requirement: str  # `NAME==VERSION` of the package that registers it.


def list_plugin_names(role: str) -> list[str]:
    """Return the names that installed packages register for `role`, without importing them."""
    return sorted({entry_point.name for entry_point in _list_entry_points(role)})


@cache
def load_plugin(name: str) -> Plugin:
    """Import the plug-in `name`. Raises `PluginError` if it is missing, ambiguous or invalid."""
    matches = [
        (role, entry_point)
        for role in ENTRY_POINT_GROUPS
        for entry_point in _list_entry_points(role)
        if entry_point.name == name
    ]
    requirements = [_format_requirement(entry_point) for _, entry_point in matches]
    if len(matches) != 1:
        cause = f"registered more than once, by {' and '.join(sorted(requirements))}"
        raise PluginError(f"plug-in {name!r} is {cause if matches else 'not installed'}")
    ((role, entry_point),) = matches
    try:
        settings_class = entry_point.load()
        _validate_settings_class(settings_class, _BASE_CLASSES[role])
    except (Exception, SystemExit) as error:  # Importing it runs another package's code.
        raise PluginError(
            f"plug-in {name!r} of {requirements[0]} cannot be loaded from {entry_point.value}: "
            f"{type(error).__name__}: {format_error_cause(error)}"
        ) from error
    return Plugin(role, settings_class, requirements[0])


def _list_entry_points(role: str) -> list[EntryPoint]:
    try:
        return list(entry_points(group=ENTRY_POINT_GROUPS[role]))
    except (OSError, TypeError, ValueError) as error:
        raise PluginError(
            f"an installed package has an invalid entry_points.txt: {format_error_cause(error)}"
        ) from error


def _format_requirement(entry_point: EntryPoint) -> str:
    assert entry_point.dist is not None
    return f"{entry_point.dist.name}=={entry_point.dist.version}"


def _validate_settings_class(settings_class: object, base_class: type[NetworkSettings]) -> None:
    if not (inspect.isclass(settings_class) and issubclass(settings_class, base_class)):
        raise TypeError(f"expected a subclass of raydent.plugins.{base_class.__name__}")
    fields = settings_class.model_fields
    if required_keys := [key for key, field in fields.items() if field.is_required()]:
        raise TypeError(f"every setting needs a default; missing for {', '.join(required_keys)}")
    if not isinstance(getattr(settings_class(), "training", None), TrainingSettings):
        raise TypeError("expected a field `training: TrainingSettings`")

"""The settings of a model, with one block per network. See docs/training.md."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    TypeAdapter,
    create_model,
    model_validator,
)

from raydent.errors import PluginError, RaydentError
from raydent.networks.entry_points import ENTRY_POINT_GROUPS, list_plugin_names, load_plugin
from raydent.networks.gaussian_bridge import DdibSettings
from raydent.networks.pointnet import ClassifierSettings
from raydent.networks.registry import (
    AUTOENCODERS,
    DEFAULT_AUTOENCODER,
    SUBSTITUTE_TRANSLATORS,
    TRANSLATORS,
    get_translator_block,
)
from raydent.networks.settings import NetworkSettings, UserSettings
from raydent.records import merge_mappings

_BUILTIN_NETWORKS: dict[str, Mapping[str, Any]] = {
    "autoencoder": AUTOENCODERS,
    "translator": TRANSLATORS,
}


def _create_registry_model() -> Any:
    """Return a model class with `seed`, the two network selectors, and each built-in block."""
    fields: dict[str, Any] = {"seed": (NonNegativeInt, 0)}
    fields["autoencoder"] = (str, DEFAULT_AUTOENCODER)
    fields["translator"] = (str, "ddib")
    for name, settings_class in (AUTOENCODERS | SUBSTITUTE_TRANSLATORS | TRANSLATORS).items():
        # A missing block takes its class's defaults, so files that predate the network load.
        fields[name] = (settings_class, Field(default_factory=dict, validate_default=True))
    return create_model("RegistrySettings", __base__=UserSettings, **fields)


_RegistrySettings: Any = _create_registry_model()


class ModelSettings(_RegistrySettings):
    """All settings. `autoencoder` and `translator` select the two blocks that are trained.

    A plug-in has a block, as an extra field, only if it is selected or the input configures it.
    """

    model_config = ConfigDict(extra="allow")

    plain_ddib: DdibSettings  # The paper's DDIB, which `reproduce` trains beside the default.
    classifier: ClassifierSettings

    @property
    def translator_block(self) -> str:
        """The name of the translator's block. Raises `RaydentError` for an unsupported pairing."""
        if block := get_translator_block(self.autoencoder, self.translator):
            return block
        choices = [name for name in AUTOENCODERS if get_translator_block(name, self.translator)]
        raise RaydentError(
            f"translator {self.translator} cannot translate the latents of autoencoder "
            f"{self.autoencoder}; set autoencoder to {' or '.join(choices)}"
        )

    def dump_active_settings(self) -> dict[str, Any]:
        """Return every setting that affects the trained model, and no others."""
        return self.model_dump(
            include={"seed", "autoencoder", "translator", self.autoencoder, self.translator_block}
        )

    def is_equivalent(self, other: ModelSettings) -> bool:
        """Return whether `other` differs only in blocks that `train` and `evaluate` do not read."""
        return (
            self.dump_active_settings() == other.dump_active_settings()
            and self.classifier == other.classifier
        )

    def list_plugin_requirements(self) -> list[str]:
        """Return `NAME==VERSION` of each installed package that has a block in these settings."""
        return sorted({load_plugin(name).requirement for name in self.model_extra})

    def add_plugin_blocks(self, keys: Iterable[str]) -> Self:
        """Return these settings with a block for each plug-in that the dotted `keys` are in."""
        names = {key.partition(".")[0] for key in keys} - {*type(self).model_fields}
        blocks: dict[str, Any] = {
            name: {} for name in names for role in ENTRY_POINT_GROUPS if self.is_plugin(name, role)
        }
        return self.model_validate(blocks | self.model_dump()) if blocks else self

    def drop_unused_plugins(self) -> Self:
        """Return these settings without the blocks of plug-ins that are not selected."""
        if not self.model_extra:
            return self
        unused = {*self.model_extra} - {self.autoencoder, self.translator, self.translator_block}
        return self.model_validate(self.model_dump(exclude=unused))

    @classmethod
    def is_plugin(cls, name: object, role: str) -> bool:
        """Return whether `name` is an installed plug-in of `role`. Reserved names never are."""
        return (
            isinstance(name, str)
            and name.isidentifier()
            and not (name.startswith("_") or name in cls.model_fields or hasattr(cls, name))
            and name in list_plugin_names(role)
        )

    @model_validator(mode="before")
    @classmethod
    def _copy_ddib_to_missing_age_block(cls, values: Any) -> Any:
        return {"age": values.get("ddib"), **values} if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _load_plugin_blocks(self) -> Self:
        """Convert each extra field to its plug-in's settings, and add those that are selected."""
        blocks = self.model_extra
        for role, builtin_names in _BUILTIN_NETWORKS.items():
            if (name := getattr(self, role)) not in builtin_names:
                self._require_plugin(name, role)
                blocks.setdefault(name, {})
        # An autoencoder may replace the translator's block by that of a plug-in.
        name = get_translator_block(self.autoencoder, self.translator)
        if name and name not in type(self).model_fields:
            self._require_plugin(name, "translator")
            blocks.setdefault(name, {})
        for name, block in blocks.items():
            if not isinstance(block, NetworkSettings):
                blocks[name] = self._validate_plugin_block(name, block)
        return self

    @classmethod
    def _require_plugin(cls, name: str, role: str) -> None:
        if not cls.is_plugin(name, role):
            plugin_names = [each for each in list_plugin_names(role) if cls.is_plugin(each, role)]
            raise PluginError(
                f"{role} {name!r} is not one of "
                f"{', '.join([*_BUILTIN_NETWORKS[role], *plugin_names])}; if it is a plug-in, "
                f"install the package that registers it in {ENTRY_POINT_GROUPS[role]}"
            )

    @classmethod
    def _validate_plugin_block(cls, name: str, block: Any) -> NetworkSettings:
        """Return `block` over the plug-in's defaults. A `ValidationError`'s keys include `name`."""
        if not any(cls.is_plugin(name, role) for role in ENTRY_POINT_GROUPS):
            UserSettings.model_validate({name: block})  # Raises the error of an unknown key.
        settings_class: Any = load_plugin(name).settings_class
        values = merge_mappings({name: settings_class().model_dump()}, {name: block})
        return TypeAdapter(dict[str, settings_class]).validate_python(values)[name]

"""Select the autoencoder that a file was written for, and check that its blocks are used."""

from collections.abc import Collection, Mapping
from typing import Any

from raydent.errors import RaydentError
from raydent.model.settings import ModelSettings
from raydent.networks.registry import (
    AUTOENCODERS,
    DEFAULT_AUTOENCODER,
    FALLBACK_AUTOENCODER,
    SUBSTITUTE_TRANSLATORS,
    TRANSLATORS,
    get_translator_block,
)
from raydent.progress import print_message

# The built-in blocks among which `autoencoder` and `translator` each select one.
NETWORK_BLOCKS = {
    "autoencoder": [*AUTOENCODERS],
    "translator": [*SUBSTITUTE_TRANSLATORS, *TRANSLATORS, "plain_ddib"],
}

NestedMapping = Mapping[str, Any]


def find_fallback_reason(
    configured_blocks: Collection[str], translators: Collection[Any]
) -> str | None:
    """Return why a file that selects no autoencoder implies `FALLBACK_AUTOENCODER`, or None.

    The file sets keys in `configured_blocks`, and `translators` are to be trained.
    """
    replacements = AUTOENCODERS[DEFAULT_AUTOENCODER].translator_blocks
    for translator in TRANSLATORS:
        if translator in translators and not get_translator_block(DEFAULT_AUTOENCODER, translator):
            return f"{DEFAULT_AUTOENCODER} does not support translator {translator}"
    if {DEFAULT_AUTOENCODER, *replacements.values()} & {*configured_blocks}:
        return None
    fallback_blocks = [FALLBACK_AUTOENCODER, *(name for name in replacements if replacements[name])]
    if names := [name for name in fallback_blocks if name in configured_blocks]:
        return f"the default, {DEFAULT_AUTOENCODER}, does not use the keys in {', '.join(names)}"
    return None


def list_configured_blocks(overrides: NestedMapping) -> list[str]:
    """Return the names of the blocks in which `overrides` sets at least one key."""
    return [name for name, block in overrides.items() if block and isinstance(block, Mapping)]


def check_network_blocks(
    overrides: NestedMapping,
    role: str,
    trained_blocks: Collection[Any],
    origin: str,
    report: bool = True,
) -> None:
    """Raise if `overrides` configures networks of `role`, but none of `trained_blocks`.

    Unused blocks are only reported if the file also configures a trained network, or if it
    selects the network that it configures and a flag replaces that selection.
    """
    plugin_blocks = [
        name
        for name in dict.fromkeys([*overrides, *trained_blocks])
        if ModelSettings.is_plugin(name, role)
    ]
    role_blocks = [*NETWORK_BLOCKS[role], *plugin_blocks]
    configured_blocks = [name for name in role_blocks if name in overrides]
    unused_blocks = [name for name in configured_blocks if name not in trained_blocks]
    if not unused_blocks:
        return
    selected = " or ".join(
        name if name in {*AUTOENCODERS, *TRANSLATORS, *plugin_blocks} else f"configured in {name}"
        for name in role_blocks
        if name in trained_blocks
    )
    if (
        unused_blocks == configured_blocks
        and _get_selected_block(overrides, role) not in configured_blocks
    ):
        raise RaydentError(
            f"{origin}: {', '.join(unused_blocks)}: these settings would be ignored, because "
            f"{role} is {selected}; move them to that block, or select the other {role}"
        )
    if report:
        print_message(
            f"{origin}: not using {', '.join(unused_blocks)}, because {role} is {selected}"
        )


def _get_selected_block(overrides: NestedMapping, role: str) -> str | None:
    """Return the block of `role` that `overrides` itself selects, or None if it selects none."""
    if role == "autoencoder" or role not in overrides:
        return overrides.get(role)
    is_fallback = find_fallback_reason(list_configured_blocks(overrides), [overrides[role]])
    implied = FALLBACK_AUTOENCODER if is_fallback else DEFAULT_AUTOENCODER
    return get_translator_block(overrides.get("autoencoder", implied), overrides[role])

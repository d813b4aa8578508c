"""Each built-in network's settings class, by the name of its block in a config file."""

from raydent.networks.age_bridge import AgeBridgeSettings
from raydent.networks.autoencoder import AutoencoderSettings
from raydent.networks.cyclegan import CycleGanSettings
from raydent.networks.entry_points import load_plugin
from raydent.networks.gaussian_bridge import DdibSettings
from raydent.networks.grid_autoencoder import GridSettings
from raydent.networks.logan import LoganSettings
from raydent.networks.spatial_bridge import SpatialBridgeSettings
from raydent.networks.translator import TranslatorSettings
from raydent.networks.vfnet import VFNetSettings

DEFAULT_AUTOENCODER = "grid"
# For the translators that the default does not support, and the files that predate it.
FALLBACK_AUTOENCODER = "vfnet"

AUTOENCODERS: dict[str, type[AutoencoderSettings]] = {
    "grid": GridSettings,
    "vfnet": VFNetSettings,
    "logan": LoganSettings,
}
TRANSLATORS: dict[str, type[TranslatorSettings]] = {
    "ddib": DdibSettings,
    "cyclegan": CycleGanSettings,
    "age": AgeBridgeSettings,
}
# Not values of `--translator`: an autoencoder names them in its `translator_blocks`. One that
# replaces `age` also has the method `build_age_network`.
SUBSTITUTE_TRANSLATORS: dict[str, type[TranslatorSettings]] = {"unet": SpatialBridgeSettings}


def get_translator_block(autoencoder: str, translator: str) -> str | None:
    """Return the block that configures `translator` on `autoencoder`, or None if unsupported."""
    settings_class = AUTOENCODERS.get(autoencoder) or load_plugin(autoencoder).settings_class
    assert issubclass(settings_class, AutoencoderSettings)
    return settings_class.translator_blocks.get(translator, translator)

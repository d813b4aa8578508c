"""Build the untrained networks that the settings select."""

from raydent.model.settings import ModelSettings
from raydent.networks.autoencoder import Autoencoder
from raydent.networks.registry import SUBSTITUTE_TRANSLATORS
from raydent.networks.translator import Translator


def build_autoencoder(settings: ModelSettings) -> Autoencoder:
    """Return the untrained network that `settings.autoencoder` names."""
    return getattr(settings, settings.autoencoder).build_network()


def build_translator(settings: ModelSettings, domain_count: int, latent_size: int) -> Translator:
    """Return the untrained network of `settings.translator` for `settings.autoencoder`.

    Raises `RaydentError` if it does not support `domain_count` domains.
    """
    block = getattr(settings, settings.translator_block)
    if settings.translator == "age" and settings.translator_block in SUBSTITUTE_TRANSLATORS:
        return block.build_age_network()
    return block.build_network(domain_count, latent_size)

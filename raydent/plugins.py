"""The stable imports of a package that adds a network. See docs/plugins.md.

The modules that define these names may move between releases; this one does not.
"""

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.networks.autoencoder import Autoencoder, AutoencoderSettings
from raydent.networks.batches import CrownBatch, split_train_validation, upload_row_indices
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.objective import OptimizerUpdate, TrainingObjective, ValidationMetric
from raydent.networks.pretrained import copy_learned_weights
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import ShardedRng
from raydent.networks.translator import DiffusionBridge, Translator, TranslatorSettings

__all__ = [
    "Autoencoder",
    "AutoencoderSettings",
    "CrownBatch",
    "Dataset",
    "DiffusionBridge",
    "LatentDataset",
    "OptimizerUpdate",
    "RaydentError",
    "ShardedRng",
    "TrainingObjective",
    "TrainingSettings",
    "Translator",
    "TranslatorSettings",
    "ValidationMetric",
    "copy_learned_weights",
    "split_train_validation",
    "upload_row_indices",
]

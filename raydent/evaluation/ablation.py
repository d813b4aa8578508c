"""A model without its networks: linear encoding and decoding, and a Gaussian per domain."""

from copy import deepcopy

from raydent.data.dataset import Dataset
from raydent.model.model import Model
from raydent.model.serialization import ModelMetadata
from raydent.networks.autoencoder import Autoencoder
from raydent.networks.gaussian_bridge import GaussianBridge
from raydent.networks.grid_autoencoder import GridAutoencoder
from raydent.networks.layers import zero_init_last_layer
from raydent.networks.spatial_bridge import SpatialBridge
from raydent.networks.vfnet import VFNet
from raydent.storage.blob_store import BlobStore
from raydent.training import recipe
from raydent.training.config import apply_overrides, load_settings
from raydent.training.stage_runner import StageRunner

# The translators that have `apply_gaussian_transport` and `apply_mean_shift`.
GAUSSIAN_TRANSLATORS = (SpatialBridge, GaussianBridge)
# The submodules that are residuals on a linear autoencoder.
_RESIDUAL_NETWORKS: dict[type[Autoencoder], tuple[str, ...]] = {
    GridAutoencoder: ("encoder", "head"),
    VFNet: ("correction", "projector", "fold"),
}


def remove_networks(model: Model, dataset: Dataset, cache: BlobStore) -> Model:
    """Return a copy of `model` whose autoencoder is linear, with the same `hidden_motion`.

    Its translator is one of `GAUSSIAN_TRANSLATORS`. The paper's networks have no closed-form part,
    so for them the default's is fitted to the training teeth of `dataset`, and stored in `cache`.
    """
    pipeline = model.pipeline
    names = _RESIDUAL_NETWORKS.get(type(pipeline.autoencoder))
    if names is None or not isinstance(pipeline.translator, GAUSSIAN_TRANSLATORS):
        untrained = {"training": {"steps": 0}}
        settings = apply_overrides(load_settings("quick"), {"grid": untrained, "unet": untrained})
        fitted = recipe.train_model(StageRunner(cache), dataset, settings).eval()
        metadata = ModelMetadata(cohort=dataset.cohort, settings=settings)
        return Model(metadata, fitted.to(pipeline.hidden_motion.device))
    shared = {id(part): part for part in (pipeline.template, pipeline.translator)}
    linear = deepcopy(pipeline, shared)
    for name in names:
        zero_init_last_layer(getattr(linear.autoencoder, name))
    return Model(model.metadata, linear)

"""Initialize a pipeline's networks from the data, and return their training objectives."""

import numpy as np
import torch

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.model.pipeline import TranslationPipeline
from raydent.model.pretrained import PretrainedModel
from raydent.networks.autoencoder import Autoencoder
from raydent.networks.batches import iterate_crown_batches
from raydent.networks.latent_dataset import LatentDataset
from raydent.networks.layers import hash_weights
from raydent.networks.objective import TrainingObjective
from raydent.networks.tensor_types import Latents
from raydent.training.process_group import DistributedContext
from raydent.training.stage_runner import StageRunner


def initialize_autoencoder(
    dataset: Dataset, pipeline: TranslationPipeline, runner: StageRunner
) -> TrainingObjective:
    """Initialize `pipeline.autoencoder` from `dataset`, and return its objective."""
    pipeline.autoencoder.initialize_from_data(dataset)
    return pipeline.autoencoder.build_objective(dataset)


def initialize_translator(
    dataset: Dataset, pipeline: TranslationPipeline, runner: StageRunner
) -> TrainingObjective:
    """Initialize `pipeline.translator` from the latents of `dataset`, and return its objective."""
    latents = _load_latents(pipeline.autoencoder, dataset, runner)
    data = LatentDataset(dataset, pipeline.autoencoder, latents)
    hidden_motion = pipeline.translator.initialize_from_data(data)
    pipeline.hidden_motion.copy_(
        torch.from_numpy(data.fit_hidden_motion() if hidden_motion is None else hidden_motion)
    )
    return pipeline.translator.build_objective(data)


def load_pretrained_autoencoder(
    source: PretrainedModel, dataset: Dataset, pipeline: TranslationPipeline
) -> None:
    """Copy the learned weights of the autoencoder of `source` into `pipeline`."""
    pipeline.autoencoder.load_pretrained_weights(source.pipeline.autoencoder)


def load_pretrained_translator(
    source: PretrainedModel, dataset: Dataset, pipeline: TranslationPipeline
) -> None:
    """Copy those of the translator. Raises `RaydentError` if it rejects the dataset's domains."""
    domain_indices = source.match_domains(dataset.cohort)
    try:
        pipeline.translator.load_pretrained_weights(source.pipeline.translator, domain_indices)
    except ValueError as error:
        raise RaydentError(
            f"--init-from: the model has the domains {', '.join(source.metadata.cohort.domains)} "
            f"and the dataset has {', '.join(dataset.cohort.domains)}, but {error}"
        ) from None


def _load_latents(autoencoder: Autoencoder, dataset: Dataset, runner: StageRunner) -> Latents:
    """Return the latents of `dataset`, cached for other translators on the same `autoencoder`."""
    if not autoencoder.encoder_point_count:  # Encoding radial maps is faster than a cache read.
        return _encode_dataset(autoencoder, dataset, runner.context)
    name = f"{dataset.cohort.fingerprint[:10]}{hash_weights(autoencoder)[:10]}.codes"
    if (state := runner.read_state(name)) is None:
        state = {"codes": _encode_dataset(autoencoder, dataset, runner.context)}
        runner.write_state(name, state)
    return state["codes"].to(runner.context.device)


@torch.no_grad()
def _encode_dataset(
    autoencoder: Autoencoder, dataset: Dataset, context: DistributedContext
) -> Latents:
    """Return one latent per row of `dataset`, zero for test teeth. Each worker encodes a shard."""
    latents = torch.zeros(len(dataset.teeth), autoencoder.latent_size, device=context.device)
    rows = np.r_[dataset.get_rows("train"), dataset.get_rows("val")]
    shard = rows[context.rank :: context.world_size]
    batches = iterate_crown_batches(dataset, shard, autoencoder.encoder_point_count, context.device)
    if encoded := [autoencoder.encode_crowns(crowns) for crowns in batches]:
        latents[shard] = torch.cat(encoded)
    return context.all_reduce_sum(latents)

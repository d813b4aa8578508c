"""The stages that train a model: the autoencoder on all teeth, then the translator on latents."""

from functools import partial

import torch

from raydent.data.dataset import Dataset
from raydent.model.pipeline import TranslationPipeline
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import ModelMetadata, build_untrained_pipeline
from raydent.model.settings import ModelSettings
from raydent.networks.entry_points import load_plugin
from raydent.networks.pointnet import PointNetClassifier
from raydent.storage.blob_store import BlobStore
from raydent.training.initialization import (
    initialize_autoencoder,
    initialize_translator,
    load_pretrained_autoencoder,
    load_pretrained_translator,
)
from raydent.training.stage_runner import StageRunner, TrainingStage, load_stage

# The initialization, the loading of pretrained weights, and the submodule of each stage.
_AUTOENCODER_STAGE = (initialize_autoencoder, load_pretrained_autoencoder, "autoencoder")
_TRANSLATOR_STAGE = (initialize_translator, load_pretrained_translator, "")  # And `hidden_motion`.


def build_stages(
    dataset: Dataset, settings: ModelSettings, source: PretrainedModel | None = None
) -> list[TrainingStage]:
    """Return a model's stages in order. They start from the learned weights of `source`, if any.

    Raises `RaydentError` if `dataset` is unsuitable.
    """
    stages, upstream = [], dataset.cohort.fingerprint
    if source:
        upstream += f" {source.weights_digest} {source.match_domains(dataset.cohort)}"
        # Reports unsupported domains before any stage is trained.
        load_pretrained_translator(source, dataset, create_pipeline(dataset, settings))
    for selection, name, (initialize, load_weights, submodule) in (
        (settings.autoencoder, settings.autoencoder, _AUTOENCODER_STAGE),
        (settings.translator, settings.translator_block, _TRANSLATOR_STAGE),
    ):
        load_pretrained = partial(load_weights, source, dataset) if source else None
        block, create_objective = getattr(settings, name), partial(initialize, dataset)
        block.validate_dataset(dataset)
        inputs = f"{upstream} {block!r}"
        if selection != name:  # A substitute block serves several translators.
            getattr(settings, selection).validate_dataset(dataset)
            inputs += f" {selection}"
        if name in settings.model_extra:  # Another release of a plug-in may train other weights.
            inputs += f" {load_plugin(name).requirement}"
        stages.append(
            TrainingStage(
                name,
                block.training,
                settings.seed,
                inputs,
                create_objective,
                submodule,
                load_pretrained,
            )
        )
        upstream = stages[-1].key
    return stages


def build_classifier_stage(dataset: Dataset, settings: ModelSettings) -> TrainingStage:
    """Return the stage that trains the evaluation's domain classifier on `dataset`."""
    return TrainingStage(
        "classifier",
        settings.classifier.training,
        settings.seed,
        f"{dataset.cohort.fingerprint} {settings.classifier!r}",
        lambda network, _: network.build_objective(dataset),
    )


def create_pipeline(dataset: Dataset, settings: ModelSettings) -> TranslationPipeline:
    """Return the untrained networks, with initial weights drawn from `settings.seed`."""
    torch.manual_seed(settings.seed)
    return build_untrained_pipeline(
        ModelMetadata(cohort=dataset.cohort, settings=settings), dataset.template
    )


def create_classifier(dataset: Dataset, settings: ModelSettings) -> PointNetClassifier:
    """Return the untrained classifier, with initial weights drawn from `settings.seed`."""
    torch.manual_seed(settings.seed)
    return settings.classifier.build_network(len(dataset.cohort.domains))


def train_model(
    runner: StageRunner,
    dataset: Dataset,
    settings: ModelSettings,
    stage_count: int | None = None,
    source: PretrainedModel | None = None,
) -> TranslationPipeline:
    """Run the model's stages, or the first `stage_count` of them, and return its networks."""
    pipeline = create_pipeline(dataset, settings)
    for stage in build_stages(dataset, settings, source)[:stage_count]:
        runner.run_stage(stage, pipeline)
    return pipeline


def train_classifier(
    runner: StageRunner, dataset: Dataset, settings: ModelSettings
) -> PointNetClassifier:
    """Run the classifier's stage on `runner`, and return the trained network."""
    classifier = create_classifier(dataset, settings)
    runner.run_stage(build_classifier_stage(dataset, settings), classifier)
    return classifier


def load_trained_model(
    cache: BlobStore,
    dataset: Dataset,
    settings: ModelSettings,
    source: PretrainedModel | None = None,
) -> TranslationPipeline:
    """Load the result of `train_model` from `cache`. Raises `RaydentError` if it is missing."""
    pipeline = create_pipeline(dataset, settings)
    for stage in build_stages(dataset, settings, source):
        load_stage(cache, stage, pipeline)
    return pipeline


def load_trained_classifier(
    cache: BlobStore, dataset: Dataset, settings: ModelSettings
) -> PointNetClassifier:
    """Load the result of `train_classifier` from `cache`. Raises `RaydentError` if missing."""
    classifier = create_classifier(dataset, settings)
    load_stage(cache, build_classifier_stage(dataset, settings), classifier)
    return classifier

"""A trained model on disk: JSON and safetensors. docs/formats.md describes the files."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import Field, field_validator
from safetensors import SafetensorError, safe_open
from safetensors import numpy as numpy_files
from safetensors import torch as torch_files

from raydent.data.dataset import CohortMetadata, Dataset
from raydent.data.signatures import compute_signatures, encode_signatures
from raydent.errors import PluginError, RaydentError, format_error_cause
from raydent.metadata import FORMAT_VERSION, read_metadata, read_verified_file, write_metadata
from raydent.model.factory import build_autoencoder, build_translator
from raydent.model.pipeline import TranslationPipeline
from raydent.model.settings import ModelSettings
from raydent.model.validation import require_consistent_weights, require_finite_weights
from raydent.records import StrictModel
from raydent.storage import Location, ensure_local_copy
from raydent.teeth.template import Template

_WEIGHTS_FILE, _TEMPLATE_FILE = "weights.safetensors", "template.safetensors"
MODEL_FILES = frozenset({"model.json", _WEIGHTS_FILE, _TEMPLATE_FILE})


class SourceModelRecord(StrictModel):
    """A model that a fine-tuned one started from, and the teeth that its weights have seen."""

    weights_digest: str
    cohort: CohortMetadata
    training_signatures: str | None = Field(repr=False)
    template: str = Field(repr=False)  # Base64 of its template file, which the signatures need.

    @classmethod
    def from_model(cls, metadata: ModelMetadata, template: Template, weights_digest: str) -> Self:
        """Return the record of the model that has `metadata`, `template` and `weights_digest`."""
        return cls(
            weights_digest=weights_digest,
            cohort=metadata.cohort,
            training_signatures=metadata.training_signatures,
            template=base64.b64encode(numpy_files.save(template.to_arrays())).decode(),
        )

    def decode_template(self) -> Template:
        """Return the template under which `training_signatures` were computed."""
        return Template.from_arrays(numpy_files.load(base64.b64decode(self.template)))


class ModelMetadata(StrictModel):
    """The content of model.json."""

    format: int = FORMAT_VERSION
    cohort: CohortMetadata
    settings: ModelSettings
    # Of the training and validation teeth: see `raydent.data.signatures`. None in format 1.
    training_signatures: str | None = Field(default=None, repr=False)
    # The model of `--init-from`, then the one that it started from, and so on.
    source_models: list[SourceModelRecord] = Field(
        default=[], exclude_if=lambda records: not records
    )

    @field_validator("settings")
    @classmethod
    def _drop_unused_plugins(cls, settings: ModelSettings) -> ModelSettings:
        """A model must load where only the plug-ins that it uses are installed."""
        return settings.drop_unused_plugins()


def create_model_metadata(
    dataset: Dataset, settings: ModelSettings, source_models: Sequence[SourceModelRecord] = ()
) -> ModelMetadata:
    """Return the metadata of a model that is trained on `dataset` with `settings`."""
    signatures = encode_signatures(compute_training_signatures(dataset))
    return ModelMetadata(
        cohort=dataset.cohort,
        settings=settings,
        training_signatures=signatures,
        source_models=list(source_models),
    )


def compute_training_signatures(dataset: Dataset) -> np.ndarray:
    """Return the signatures of the teeth that training reads: the train and val splits."""
    rows = np.r_[dataset.get_rows("train"), dataset.get_rows("val")]
    return compute_signatures((dataset.radii[row] for row in rows), dataset.template)


def build_untrained_pipeline(metadata: ModelMetadata, template: Template) -> TranslationPipeline:
    """Return the networks that `metadata.settings` selects, with random initial weights."""
    autoencoder = build_autoencoder(metadata.settings)
    translator = build_translator(
        metadata.settings, len(metadata.cohort.domains), autoencoder.latent_size
    )
    by_age = metadata.cohort.by_age or translator.get_age_range() is not None
    return TranslationPipeline(template, autoencoder, translator, by_age)


def write_model(directory: Path, metadata: ModelMetadata, pipeline: TranslationPipeline) -> None:
    """Write `MODEL_FILES` to the existing `directory`."""
    (directory / _WEIGHTS_FILE).write_bytes(torch_files.save(pipeline.state_dict()))
    (directory / _TEMPLATE_FILE).write_bytes(numpy_files.save(pipeline.template.to_arrays()))
    write_metadata(directory, "model", metadata, [_WEIGHTS_FILE, _TEMPLATE_FILE])


def read_model(directory: Path) -> tuple[ModelMetadata, TranslationPipeline]:
    """Load and verify a model. Raises `RaydentError` if a file is missing, damaged or edited."""
    metadata, checksums = read_metadata(directory, "model", ModelMetadata)
    try:
        arrays = numpy_files.load(read_verified_file(directory, _TEMPLATE_FILE, checksums))
        weights = torch_files.load(read_verified_file(directory, _WEIGHTS_FILE, checksums))
        require_finite_weights(weights)
        pipeline = build_untrained_pipeline(metadata, Template.from_arrays(arrays))
        if metadata.format == 1:
            require_consistent_weights(weights, pipeline)
        pipeline.load_state_dict(weights)
    except PermissionError as error:
        raise RaydentError(f"{error.filename}: {error.strerror}") from None
    except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise RaydentError(f"{directory}: is damaged: {format_error_cause(error)}") from None
    return metadata, pipeline.eval()


def list_stored_weights(directory: Path) -> list[str]:
    """Return the names of a valid model's tensors, without the defaults that loading adds."""
    with safe_open(directory / _WEIGHTS_FILE, "numpy") as file:
        return file.keys()


def find_model_metadata(location: Location) -> ModelMetadata | None:
    """Return the metadata of the model at `location`, or None if there is no intact model.

    Raises `PluginError` if the model needs a plug-in that cannot be loaded.
    """
    try:
        with torch.random.fork_rng(devices=[]):  # Building a network draws its initial weights.
            return read_model(ensure_local_copy(location, MODEL_FILES))[0]
    except PluginError:
        raise
    except RaydentError:
        return None


def recognize_model_files(location: Location) -> dict[str, bool]:
    """Return the files of an intact model at `location`, each marked as verified."""
    try:
        return dict.fromkeys(MODEL_FILES if find_model_metadata(location) else (), True)
    except PluginError:  # The weights cannot be verified.
        return {}

"""The model that `train --init-from` starts from. See docs/fine-tuning.md."""

import os
from dataclasses import dataclass
from typing import Self

from raydent.data.dataset import CohortMetadata
from raydent.model.model import Model
from raydent.model.pipeline import TranslationPipeline
from raydent.model.serialization import ModelMetadata, SourceModelRecord
from raydent.networks.pretrained import DomainIndices


@dataclass(frozen=True)
class PretrainedModel:
    """A loaded model. It is pickled to the workers, which need no access to its files."""

    version: str  # `name/3` for a registered model, and otherwise a digest of its files.
    weights_digest: str
    metadata: ModelMetadata
    pipeline: TranslationPipeline

    @classmethod
    def load(cls, directory: str | os.PathLike[str], version: str = "") -> Self:
        """Load the model in `directory`. Raises `RaydentError` if it is missing or damaged."""
        model = Model.load(directory)
        digest = model.compute_weights_digest()
        return cls(version, digest, model.metadata, model.pipeline)

    def list_source_records(self) -> list[SourceModelRecord]:
        """Return `source_models` for a model that starts from this one."""
        record = SourceModelRecord.from_model(
            self.metadata, self.pipeline.template, self.weights_digest
        )
        return [record, *self.metadata.source_models]

    def match_domains(self, cohort: CohortMetadata) -> DomainIndices:
        """Match each domain of `cohort` by its name or, between age bands, by its relative rank."""
        source_names, names = self.metadata.cohort.domains, cohort.domains
        if cohort.by_age and self.metadata.cohort.by_age and not {*names} <= {*source_names}:
            scale = (len(source_names) - 1) / (len(names) - 1)
            return [round(index * scale) for index in range(len(names))]
        return [source_names.index(name) if name in source_names else None for name in names]

    def list_notices(self, cohort: CohortMetadata) -> list[str]:
        """Return what the user should know before training on `cohort` from this model."""
        source_cohort, notices = self.metadata.cohort, []
        if self.pipeline.translator.get_age_range() is None:
            matches = [
                f"{name} from {'no domain' if index is None else source_cohort.domains[index]}"
                for name, index in zip(cohort.domains, self.match_domains(cohort), strict=True)
            ]
            if cohort.domains != source_cohort.domains:
                notices.append(f"the domains differ; initializing {', '.join(matches)}")
        if (tooth := source_cohort.default_tooth) != cohort.default_tooth:
            notices.append(
                f"it was trained on tooth {tooth}, and the dataset has {cohort.default_tooth}; "
                "its weights may need more steps"
            )
        if self.metadata.training_signatures is None:
            notices.append("it has format 1, so `evaluate` cannot recognize its training teeth")
        return notices

"""Score a candidate and a registered version on validation teeth that neither was fitted to."""

import math
from contextlib import suppress
from dataclasses import dataclass

from raydent.data.dataset import CohortMetadata, Dataset, open_dataset
from raydent.data.signatures import compute_signatures
from raydent.errors import RaydentError
from raydent.evaluation.overlap import find_matching_patients, list_seen_teeth
from raydent.model.model import Model
from raydent.model.serialization import ModelMetadata
from raydent.progress import print_message
from raydent.registry import resolve_model
from raydent.registry.lineage import find_dataset_location
from raydent.training.validation_score import InsufficientValidationError, ValidationScorer

_TIE_TOLERANCE_MM = 1e-6  # Floating-point error does not move an alias.


@dataclass(frozen=True)
class Comparison:
    """Validation scores in mm on the same teeth. Lower is better."""

    current_uri: str  # The version that the alias named.
    candidate_score_mm: float
    current_score_mm: float
    baseline_mm: float  # The score of doing nothing.
    tooth_count: int
    excluded_tooth_count: int  # Validation teeth of patients that either model was trained on.

    @property
    def improvement_mm(self) -> float:
        """The current version's score minus the candidate's."""
        return self.current_score_mm - self.candidate_score_mm

    @property
    def is_candidate_better(self) -> bool:
        """Whether the candidate wins. It loses a tie."""
        return self.improvement_mm > _TIE_TOLERANCE_MM

    def __str__(self) -> str:
        difference_mm = abs(self.improvement_mm)
        verdict = f"ties with {self.current_uri}"
        if difference_mm > _TIE_TOLERANCE_MM:
            fraction = difference_mm / max(self.current_score_mm, _TIE_TOLERANCE_MM)
            verdict = (
                f"is {difference_mm:.5f} mm ({fraction:.1%}) "
                f"{'better' if self.is_candidate_better else 'worse'} than {self.current_uri}"
            )
        excluded_count = self.excluded_tooth_count
        return (
            f"The candidate {verdict}: {self.candidate_score_mm:.5f} against "
            f"{self.current_score_mm:.5f} mm on {self.tooth_count} validation teeth"
            + (f", without {excluded_count} that a model was trained on" if excluded_count else "")
            + f". Doing nothing scores {self.baseline_mm:.5f} mm."
        )


def compare_models(candidate: Model, current_uri: str, dataset_location: str | None) -> Comparison:
    """Score `candidate` and the version `current_uri` on a dataset, by default the candidate's.

    Raises `RaydentError` if the models and the dataset differ in domains or kind of tooth, if the
    dataset is not found, or if too few of its validation teeth are new to both models.
    """
    current = Model.load(resolve_model(current_uri).directory)
    _require_same_task(candidate, current.metadata.cohort, current_uri)
    dataset = (
        open_dataset(dataset_location)
        if dataset_location
        else _find_training_dataset(candidate.metadata)
    )
    if dataset is None:
        raise RaydentError(
            "--if-better: the candidate's dataset has moved, has changed, or was used on another "
            "machine; pass --dataset"
        )
    _require_same_task(candidate, dataset.cohort, f"--dataset {dataset_location}")
    patients = _find_training_patients(candidate, "the candidate", dataset)
    patients |= _find_training_patients(current, current_uri, dataset)
    excluded_count = sum(dataset.teeth[row].patient in patients for row in dataset.get_rows("val"))
    try:
        scorer = ValidationScorer(dataset, excluded_patients=patients)
    except InsufficientValidationError as error:
        if not excluded_count:
            raise
        raise RaydentError(
            f"--if-better: {excluded_count} validation teeth of {dataset.path} are training teeth "
            "of either model, and too few remain; pass --dataset with other patients"
        ) from error
    candidate_score, current_score = scorer.score_models([candidate, current])
    if not math.isfinite(candidate_score.score_mm):
        raise RaydentError("--if-better: the candidate's translations are not finite")
    return Comparison(
        current_uri,
        candidate_score.score_mm,
        current_score.score_mm,
        candidate_score.baseline_mm,
        candidate_score.tooth_count,
        excluded_count,
    )


def _require_same_task(candidate: Model, other: CohortMetadata, other_name: str) -> None:
    descriptions = [
        f"{cohort.default_tooth.kind_name}s in the domains {', '.join(sorted(cohort.domains))}"
        for cohort in (candidate.metadata.cohort, other)
    ]
    if descriptions[0] != descriptions[1]:
        raise RaydentError(
            f"--if-better: the candidate is for {descriptions[0]}, but {other_name} is for "
            f"{descriptions[1]}"
        )


def _find_training_dataset(metadata: ModelMetadata) -> Dataset | None:
    """Return the model's dataset, if it is unchanged at the location that training recorded."""
    if location := find_dataset_location(metadata.cohort.fingerprint):
        with suppress(RaydentError, OSError):
            if (
                dataset := open_dataset(location)
            ).cohort.fingerprint == metadata.cohort.fingerprint:
                return dataset
    return None


def _find_training_patients(model: Model, model_name: str, dataset: Dataset) -> set[str]:
    """Return the validation patients of `dataset` with a tooth that `model` was trained on.

    A model's stored signatures do not separate its validation teeth from its training teeth. So its
    own dataset is preferred, which lets a grown cohort keep its earlier validation teeth.
    """
    seen_teeth = list_seen_teeth(model, dataset, None)
    is_other_dataset = model.metadata.cohort.fingerprint != dataset.cohort.fingerprint
    if is_other_dataset and (own_dataset := _find_training_dataset(model.metadata)):
        radial_maps = (own_dataset.radii[row] for row in own_dataset.get_rows("train"))
        seen_teeth[0] = compute_signatures(radial_maps, model.template), model.template
    patients: set[str] = set()
    for signatures, template in seen_teeth:
        if signatures is None:
            print_message(
                f"Warning: {model_name} does not record its training teeth, so they cannot be "
                "excluded and its score may be too good"
            )
        else:
            scans = {row: dataset.build_crown_mesh(row) for row in dataset.get_rows("val").tolist()}
            patients |= find_matching_patients(dataset, scans, signatures, template)
    return patients

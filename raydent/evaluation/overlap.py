"""Exclude a model's training teeth from its evaluation, by shape and not by name."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from raydent.data.dataset import Dataset
from raydent.data.duplicates import get_max_duplicate_distance_mm
from raydent.data.signatures import compute_signatures, decode_signatures
from raydent.errors import RaydentError, ScanError
from raydent.geometry.surface import FloatArray, Surface
from raydent.model.model import Model
from raydent.model.serialization import (
    ModelMetadata,
    SourceModelRecord,
    compute_training_signatures,
)
from raydent.parallel import parallel_map
from raydent.records import compute_digest
from raydent.teeth.pose import find_pose
from raydent.teeth.template import Template


def list_seen_teeth(
    model: Model, dataset: Dataset, training_dataset: Dataset | None
) -> list[tuple[FloatArray | None, Template]]:
    """Return the signatures and the template of each other dataset that the weights have seen.

    A fine-tuned model has several. Format 1 stores no signatures: they are those of
    `training_dataset` if it is that model's, and otherwise None.
    """
    trainings: list[tuple[ModelMetadata | SourceModelRecord, Template]] = [
        (model.metadata, model.template),
        *((record, record.decode_template()) for record in model.metadata.source_models),
    ]
    fingerprints = [record.cohort.fingerprint for record, _ in trainings]
    if training_dataset and training_dataset.cohort.fingerprint not in fingerprints:
        raise RaydentError(
            f"--training-dataset {training_dataset.path}: the model was trained on another dataset"
        )
    return [
        (_load_signatures(record, training_dataset), template)
        for record, template in trainings
        if record.cohort.fingerprint != dataset.cohort.fingerprint
    ]


def _load_signatures(
    record: ModelMetadata | SourceModelRecord, training_dataset: Dataset | None
) -> FloatArray | None:
    if record.training_signatures is not None:
        return decode_signatures(record.training_signatures)
    if training_dataset and training_dataset.cohort.fingerprint == record.cohort.fingerprint:
        return compute_training_signatures(training_dataset)
    return None


def exclude_training_patients(
    dataset: Dataset, signatures: FloatArray, template: Template
) -> Dataset:
    """Return `dataset` without the test patients who have a tooth that matches `signatures`.

    `template` is the model's, under which `signatures` were computed.
    """
    scans = {row: dataset.load_test_scan(row) for row in dataset.get_rows("test").tolist()}
    patients = find_matching_patients(dataset, scans, signatures, template)
    subset = copy.copy(dataset)
    subset.teeth = [
        tooth.model_copy(update={"split": "excluded"}) if tooth.patient in patients else tooth
        for tooth in dataset.teeth
    ]
    # Cached scores are keyed by the fingerprint, and now depend on the excluded rows too.
    fingerprint = compute_digest(
        repr((dataset.cohort.fingerprint, subset.get_rows("excluded").tolist()))
    )
    subset.cohort = dataset.cohort.model_copy(update={"fingerprint": fingerprint})
    return subset


def find_matching_patients(
    dataset: Dataset, scans: Mapping[int, Surface], signatures: FloatArray, template: Template
) -> set[str]:
    """Return the patients whose tooth in `scans`, keyed by row, matches one of `signatures`."""
    find_distance_mm = partial(_find_nearest_distance_mm, signatures, template)
    distances_mm = parallel_map(find_distance_mm, list(scans.values()))
    return {
        dataset.teeth[row].patient
        for row, distance_mm in zip(scans, distances_mm, strict=True)
        if distance_mm < get_max_duplicate_distance_mm(template)
    }


def _find_nearest_distance_mm(signatures: FloatArray, template: Template, scan: Surface) -> float:
    """Both sides are tried, because the other manifest may have given the tooth another number."""
    radial_maps = []
    for side in ("right", "left"):
        with suppress(ScanError):
            radial_maps.append(
                template.complete_radial_map(find_pose(scan, template, side, False).radii)
            )
    return float(cdist(compute_signatures(radial_maps, template), signatures).min(initial=np.inf))

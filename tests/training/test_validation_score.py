import copy
import itertools

import numpy as np
import pytest
import torch

from raydent import RaydentError
from raydent.training.validation_score import (
    ValidationScorer,
    measure_surface_distance_mm,
    sum_score_terms_mm,
)

CPU = torch.device("cpu")


def reassign_splits(dataset, get_split):
    dataset_copy = copy.copy(dataset)
    dataset_copy.teeth = [
        tooth.model_copy(update={"split": get_split(tooth)}) for tooth in dataset.teeth
    ]
    return dataset_copy


@pytest.fixture(scope="module")
def scorer(dataset):
    """Uses two thirds of the teeth: the dozen validation teeth are too few to rank translators."""
    splits = itertools.cycle(["val", "val", "train"])
    return ValidationScorer(reassign_splits(dataset, lambda tooth: next(splits)))


def test_default_model_scores_better_than_the_identity(scorer, model):
    score_terms = scorer.score_translation_mm(scorer.build_displacement_function(model))
    assert sum_score_terms_mm(score_terms) < 0.95 * scorer.score_identity_mm()


def test_translation_score_ranks_model_above_degenerate_translators(scorer, dataset, vfnet_model):
    radii, compute_displacements = dataset.radii, scorer.build_displacement_function(vfnet_model)

    def shuffle_outputs(rows, source, target):  # The correct set, and cycle-consistent.
        return (
            np.roll(radii[rows] + compute_displacements(rows, source, target), 1, axis=0)
            - radii[rows]
        )

    degenerate_translators = {
        "shuffled": shuffle_outputs,
        "into the average": lambda rows, _, target: (
            radii[scorer.rows_by_domain[target]].mean(0) - radii[rows]
        ),
        "too little": lambda *arguments: compute_displacements(*arguments) / 2,
        "too much": lambda *arguments: compute_displacements(*arguments) * 2,
        "backwards": lambda *arguments: -compute_displacements(*arguments),
    }
    scores = {
        name: sum_score_terms_mm(scorer.score_translation_mm(translator))
        for name, translator in degenerate_translators.items()
    }
    scores["nothing"] = scorer.score_identity_mm()
    model_terms = scorer.score_translation_mm(compute_displacements)
    assert sum_score_terms_mm(model_terms) < 0.95 * min(scores.values()), (model_terms, scores)


def test_score_follows_the_true_error_of_removing_a_bump(dataset):
    """Each tooth's bump is at its own position, so the mean shift matches only the means."""
    template, rng = dataset.template, np.random.default_rng(0)
    young, tooth_count = dataset.radii[dataset.get_rows("train", "young")], 256
    mixtures = rng.normal(size=(tooth_count, len(young))) / np.sqrt(len(young))
    anatomy = young.mean(axis=0) + np.tensordot(mixtures, young - young.mean(axis=0), 1)
    cells = template.points[template.region_mask]
    centers = cells[rng.integers(len(cells), size=tooth_count)]
    squared_distances = ((template.points - centers[:, None, None]) ** 2).sum(axis=-1)
    bumps = np.exp(-squared_distances / 2)
    bumps[::2] = 0
    cohort = copy.copy(dataset)
    cohort.radii = anatomy + bumps
    cohort.teeth = [
        dataset.teeth[0].model_copy(
            update={"domain": ("young", "old")[i % 2], "split": ("val", "train")[i // 2 % 2]}
        )
        for i in range(tooth_count)
    ]
    scorer = ValidationScorer(cohort)

    def score_removal(removed):
        terms = scorer.score_translation_mm(lambda rows, *_: -removed[rows])
        return sum_score_terms_mm(terms)

    mean_shift = bumps.any(axis=(1, 2), keepdims=True) * bumps[1::2].mean(axis=0)
    assert score_removal(bumps) < score_removal(bumps / 2) < score_removal(mean_shift)
    assert score_removal(bumps) < score_removal(bumps * 2)


def test_score_is_the_same_when_the_model_registers_the_teeth_again(dataset, model):
    scorer = ValidationScorer(dataset)
    direct, realigned = (
        scorer.score_translation_mm(scorer.build_displacement_function(model, realign))
        for realign in (False, True)
    )
    assert realigned == pytest.approx(direct, rel=0.03)


def test_displacement_score_is_in_millimeters(scorer, dataset):
    template = dataset.template
    displacements = (
        np.random.default_rng(0).choice([-0.1, 0.1], template.radii.shape) / template.ray_cosines
    )
    score_terms = scorer.score_translation_mm(
        lambda rows, *_: np.stack([displacements] * len(rows))
    )
    assert score_terms["move_mm"] == pytest.approx(0.1, rel=0.02)


def test_scores_do_not_depend_on_test_teeth(dataset, model):
    def compute_scores(data):
        scorer = ValidationScorer(data)
        return (
            scorer.score_translation_mm(scorer.build_displacement_function(model)),
            scorer.score_reconstruction_mm(model.pipeline.autoencoder, CPU),
        )

    corrupted = copy.copy(dataset)
    corrupted.radii, corrupted.points = np.array(dataset.radii), np.array(dataset.points)
    other_rows = dataset.get_rows("test")
    corrupted.fine_radii = np.array(dataset.fine_radii)
    for array in corrupted.radii, corrupted.fine_radii, corrupted.points:
        array[other_rows] = np.nan
    assert compute_scores(corrupted) == compute_scores(dataset)


def test_surface_distance_penalizes_another_tooth_and_partial_coverage(dataset):
    chart = dataset.template.chart
    radii, (points, resampled_points) = dataset.radii[0], np.split(np.array(dataset.points[0]), 2)
    assert measure_surface_distance_mm(chart, radii, points, points) == 0
    resampling_distance_mm = measure_surface_distance_mm(chart, radii, points, resampled_points)
    assert resampling_distance_mm < 0.02
    assert (
        measure_surface_distance_mm(chart, radii, points, dataset.points[1, :2048])
        > 4 * resampling_distance_mm
    )
    assert (
        measure_surface_distance_mm(chart, radii, points, points[points[:, 0] > 0])
        > 4 * resampling_distance_mm
    )


def test_scorer_rejects_dataset_without_validation_teeth(dataset):
    with pytest.raises(RaydentError, match="has 0 validation teeth"):
        ValidationScorer(reassign_splits(dataset, lambda tooth: "train"))

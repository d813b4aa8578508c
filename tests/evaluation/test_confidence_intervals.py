import numpy as np
import pytest

from raydent.evaluation.confidence_intervals import (
    create_mean_samples,
    estimate_interval,
    estimate_intervals,
)
from raydent.evaluation.ground_truth import GroundTruth
from raydent.geometry.surface import Surface


@pytest.mark.parametrize(
    ("sample_values", "expected", "is_proportion"),
    [(lambda rng: rng.normal(3, 1, 60), 3, False), (lambda rng: rng.random(60) < 0.9, 0.9, True)],
)
def test_estimate_interval_has_95_percent_coverage(sample_values, expected, is_proportion):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_interval(create_mean_samples(sample_values(rng)), is_proportion)
        for _ in range(300)
    ]
    assert (
        0.9
        < np.mean([estimate["low"] <= expected <= estimate["high"] for estimate in estimates])
        < 0.99
    )


def test_estimate_intervals_have_nonzero_width_for_unanimous_proportions():
    estimates = estimate_intervals(
        {
            "own_source": create_mean_samples([1] * 5),
            "accuracy": create_mean_samples([0] * 5),
            "cd": create_mean_samples([0] * 5),
        }
    )
    assert estimates["own_source"]["low"] < 0.6
    assert estimates["accuracy"]["high"] > 0.4
    assert estimates["cd"]["high"] == 0


def test_ground_truth_error_is_ratio_of_sums_over_worn_vertices():
    square = np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [9, 9, 0]], float)
    faces, z_axis = [[0, 1, 2], [1, 3, 2]], np.array([0, 0, 1])
    scan = Surface.from_arrays(square + np.outer([1, 3, 0, 0.04], z_axis), faces)
    scores = GroundTruth.from_surface(scan, Surface.from_arrays(square, faces)).score_vertices(
        square + np.outer([0.5, -0.5, 0.1, 0.3], z_axis)
    )
    assert estimate_interval(scores["error"])["value"] == pytest.approx(1 / 4)
    assert estimate_interval(scores["elsewhere_mm"])["value"] == pytest.approx(0.2)

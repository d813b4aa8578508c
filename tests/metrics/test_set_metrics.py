from collections import Counter

import numpy as np
import pytest

from raydent import metrics
from raydent.errors import RaydentError
from raydent.metrics.branch_and_bound import DistanceBoundSearch
from raydent.metrics.cpu import solver
from tests.metrics import naive

parametrize_metric = pytest.mark.parametrize("metric", ["cd", "emd"])


def create_collinear_clouds(*positions):
    return np.array([[[x, 0.0, 0.0]] for x in positions])


def test_scores_match_hand_computed_example():
    scores = metrics.generative(create_collinear_clouds(0, 1), create_collinear_clouds(4, 11, 13))
    assert scores == pytest.approx(
        {
            "mmd_emd": (3 + 10 + 12) / 3,
            "mmd_cd": 2 * (9 + 100 + 144) / 3,
            "cov_emd": 1 / 3,
            "cov_cd": 1 / 3,
            "nna_emd": 4 / 5,
            "nna_cd": 4 / 5,
        }
    )


@pytest.mark.parametrize(("seed", "point_count"), [(0, 12), (1, 40), (2, 130)])
def test_scores_match_brute_force(seed, point_count):
    generated, reference = np.split(naive.generate_domes(24, point_count, seed), [10])
    scores = metrics.generative(generated, reference)
    expected = naive.compute_set_scores("cd", generated, reference) | naive.compute_set_scores(
        "emd", generated, reference
    )
    naive.assert_certified(scores.pop("mmd_emd"), expected.pop("mmd_emd"))
    assert scores == pytest.approx(expected)


@parametrize_metric
def test_nearest_matches_brute_force_on_ragged_clouds(metric):
    clouds = [cloud[: 20 + k % 3] for k, cloud in enumerate(naive.generate_domes(14, 22))]
    exact = naive.compute_metric_matrix(metric, clouds, clouds) + np.diag(np.full(14, np.inf))
    result = metrics.nearest(clouds[:5], clouds[5:], metric)
    assert result.index.tolist() == exact[:5, 5:].argmin(axis=1).tolist()
    np.testing.assert_allclose(result.distance, exact[:5, 5:].min(axis=1), rtol=0.01)
    assert metrics.nearest_within(clouds, metric).index.tolist() == exact.argmin(axis=1).tolist()


def test_nearest_resolves_ties_within_tolerance():
    query, other = naive.generate_domes(2, 150)
    candidates = other + np.random.default_rng(0).normal(0, 0.015, (12, 150, 3))
    exact = naive.compute_metric_matrix("emd", [query], candidates)[0]
    assert np.sort(exact)[3] < 1.01 * exact.min()
    assert metrics.nearest(query, candidates, "emd").index.tolist() == [exact.argmin()]


def test_scores_detect_memorization_and_mode_collapse():
    reference = naive.generate_domes(6, 20)
    copied = metrics.generative(reference, reference)
    collapsed = metrics.generative(reference[[0] * 6] + 0.1, reference)
    for metric in ("cd", "emd"):
        assert [copied[f"{name}_{metric}"] for name in ("mmd", "cov", "nna")] == [0, 1, 0]
        assert collapsed[f"cov_{metric}"] == 1 / 6


@parametrize_metric
def test_single_cloud_has_no_same_set_neighbor(metric):
    result = metrics.neighbours(*naive.generate_domes(2, 10), metric)
    assert result.within_generated.index.tolist() == [-1]
    assert (result.cov, result.nna) == (1, 0)


def test_an_exact_tie_counts_half():
    assert metrics.neighbours(
        create_collinear_clouds(0, 1), create_collinear_clouds(2, 9)
    ).correct.tolist() == [1, 0.5, 0, 1]


def record_solver_calls(monkeypatch, name):
    calls, solve = [], getattr(solver, name)

    def record_call(a, b, cutoff, tolerance):
        result = solve(a, b, cutoff, tolerance)
        calls.append((frozenset([a.tobytes(), b.tobytes()]), result[1] < np.inf))
        return result

    monkeypatch.setattr(solver, name, record_call)
    return calls


def test_each_pair_is_measured_once_and_the_reference_can_be_reused(monkeypatch):
    calls = record_solver_calls(monkeypatch, "_solve_chamfer")
    generated, reference = np.split(naive.generate_domes(12, 20), [5])
    first = metrics.neighbours(generated, reference)
    assert list(Counter(pair for pair, _ in calls).values()) == [1] * (12 * 11 // 2)
    calls.clear()
    second = metrics.neighbours(generated, reference, within_reference=first.within_reference)
    assert len(calls) == 5 * 7 + 5 * 4 // 2
    assert second.correct.tolist() == first.correct.tolist()


def test_search_prunes_most_emd_pairs(monkeypatch):
    calls = record_solver_calls(monkeypatch, "_solve_emd")
    metrics.neighbours(*np.split(naive.generate_domes(60, 256), 2), "emd")
    assert sum(solved for _, solved in calls) < 0.25 * (60 * 59 // 2)


class LooseBoundSolver:
    """Returns the loosest bounds that the `DistanceBounds` protocol allows."""

    def __init__(self, matrix):
        self.matrix = matrix

    def compute_bounds(self, pairs, cutoffs, tolerance):
        exact = self.matrix[tuple(pairs.T)]
        upper = exact * (1 + 0.49 * tolerance * np.sin(1e6 * exact) ** 2)
        lower = upper / (1 + 0.99 * tolerance)
        return np.where(
            (lower >= cutoffs)[:, None], np.c_[cutoffs, np.inf * exact], np.c_[lower, upper]
        )


@pytest.mark.parametrize("seed", range(10))
def test_search_is_exact_with_loosest_allowed_bounds(seed):
    matrix = 1.0003 ** np.random.default_rng(seed).permutation(30 * 30).reshape(30, 30)
    search = DistanceBoundSearch(LooseBoundSolver(matrix[:20]), (20, 30), "both")
    assert search.get_row_minima().index.tolist() == matrix[:20].argmin(axis=1).tolist()
    assert search.get_column_minima().index.tolist() == matrix[:20].argmin(axis=0).tolist()
    symmetric = np.minimum(matrix, matrix.T) + np.diag(np.full(30, np.inf))
    within = DistanceBoundSearch(LooseBoundSolver(symmetric), (30, 30), "within").get_row_minima()
    assert within.index.tolist() == symmetric.argmin(axis=1).tolist()


def test_invalid_arguments_raise_descriptive_errors():
    clouds = naive.generate_domes(4, 5)
    with pytest.raises(RaydentError, match="metric must be"):
        metrics.nearest(clouds, clouds, "hausdorff")
    with pytest.raises(RaydentError, match="within_reference is for 3 clouds"):
        metrics.neighbours(clouds, clouds, within_reference=metrics.nearest_within(clouds[:3]))
    with pytest.raises(RaydentError, match="reference is empty"):
        metrics.generative(clouds, clouds[:0])

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from raydent import metrics
from raydent.errors import RaydentError
from raydent.metrics.cpu import solver, threads
from tests.metrics import naive

EDGE_CASES = naive.generate_edge_cases(200)
SIZES = [(1, 1), (2, 2), (1, 2), (16, 17), (257, 257), (257, 1), (3, 257), (128, 64), (301, 257)]
deterministic_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
integer_clouds = st.lists(st.tuples(*[st.integers(-3, 3)] * 3), min_size=1, max_size=40)


@pytest.mark.parametrize(("n", "m"), SIZES)
def test_distances_match_brute_force_for_any_sizes(n, m):
    a, b = naive.generate_domes(1, n, seed=1)[0], naive.generate_domes(1, m, seed=2)[0]
    assert metrics.chamfer(a, b) == pytest.approx(naive.compute_chamfer(a, b), rel=1e-9)
    naive.assert_certified(metrics.emd(a, b), naive.compute_emd(a, b))


@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("tolerance", [0.2, 0.01, 1e-4, 0])
def test_emd_is_within_tolerance_on_edge_cases(case, tolerance):
    a, b = EDGE_CASES[case]
    naive.assert_certified(
        metrics.emd(a, b, tolerance=tolerance), naive.compute_emd(a, b), tolerance
    )


@pytest.mark.parametrize("case", EDGE_CASES)
def test_chamfer_matches_brute_force_on_edge_cases(case):
    a, b = EDGE_CASES[case]
    naive.assert_chamfer(metrics.chamfer(a, b), a, b)


@deterministic_settings
@given(integer_clouds, integer_clouds, st.booleans())
def test_distances_match_brute_force_with_ties(a, b, same_size):
    if same_size:
        a, b = a[: len(b)], b[: len(a)]
    assert metrics.chamfer(a, b) == pytest.approx(naive.compute_chamfer(a, b))
    naive.assert_certified(metrics.emd(a, b), naive.compute_emd(a, b))


def test_full_size_emd_is_certified_without_the_exact_solver(monkeypatch):
    monkeypatch.delattr(solver, "solve_transport")
    a, b = naive.generate_domes(2, 2048)
    naive.assert_certified(metrics.emd(a, b), naive.compute_emd(a, b))


def test_chamfer_of_large_clouds_matches_kdtree():
    a, b = naive.generate_domes(2, 30_011)
    expected = sum((cKDTree(x).query(y)[0] ** 2).mean() for x, y in [(a, b), (b, a)])
    assert metrics.chamfer(a, b) == pytest.approx(expected, rel=1e-9)


def test_emd_of_translation_equals_its_norm():
    (a,) = naive.generate_domes(1, 500)
    naive.assert_certified(metrics.emd(a, np.add(a, [3, 0, 4])), 5)


@pytest.mark.parametrize("distance", [metrics.chamfer, metrics.emd])
def test_distance_is_invariant_to_permutation_swap_and_duplication(distance):
    a, b = naive.generate_domes(2, 150)
    expected = pytest.approx(distance(a, b), rel=1e-9 if distance is metrics.chamfer else 0.01)
    assert distance(np.random.default_rng(0).permutation(a), b) == expected
    assert distance(b, a) == expected
    assert distance(np.r_[a, a], np.r_[b, b]) == expected
    assert distance(np.r_[a, a, a], b) == expected


def test_non_convergence_raises(monkeypatch):
    monkeypatch.setattr("raydent.metrics.cpu.transport.MAX_SWEEPS", 1)
    a, b = naive.generate_domes(2, 100)
    with pytest.raises(RaydentError, match="did not converge"):
        metrics.emd(a, b[:99], tolerance=0)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, np.inf, "1%", None])
def test_emd_rejects_invalid_tolerance(tolerance):
    with pytest.raises(RaydentError, match="tolerance"):
        metrics.emd(*naive.generate_domes(2, 5), tolerance=tolerance)


@pytest.mark.parametrize("distance", [metrics.chamfer, metrics.emd])
def test_multithreaded_results_equal_sequential_results(distance, monkeypatch):
    a, b = naive.generate_domes(80, 300).reshape(2, 40, 300, 3)
    monkeypatch.setattr(threads, "get_thread_count", lambda: 3)
    assert distance(a, b).tolist() == [distance(x, y) for x, y in zip(a, b, strict=True)]


def test_thread_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.get_thread_count() == 1


def test_emd_of_whole_scans_is_certified_without_the_exact_solver(monkeypatch):
    monkeypatch.delattr(solver, "solve_transport")
    (a,) = naive.generate_domes(1, 12_000)
    shuffled = np.random.default_rng(0).permutation(a)
    naive.assert_certified(metrics.emd(a, np.add(shuffled, [0.3, 0, 0.4])), 0.5)

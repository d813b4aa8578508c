import numpy as np
import pytest

from raydent.errors import RaydentError
from raydent.metrics.cpu import point_blocks
from raydent.metrics.cpu.auction import run_auction
from raydent.metrics.cpu.emd import compute_emd_bounds
from raydent.metrics.cpu.nearest_neighbor import compute_c_transform, find_nearest_indices
from raydent.metrics.cpu.transport import solve_transport
from tests.metrics import naive

EDGE_CASES = naive.generate_edge_cases(200)


def generate_sorted_cloud(count, seed):
    points = naive.generate_domes(1, count, seed)[0] / 8
    points = points[point_blocks.compute_spatial_order(points, 16)]
    return points, point_blocks.build_point_blocks(points, np.zeros(3), 1.0)


def generate_prices(count):
    prices = point_blocks.allocate_aligned_vectors(
        -(-count // 16), float(point_blocks.SENTINEL_DISTANCE)
    )
    prices[:count] = np.random.default_rng(0).uniform(-0.1, 0.1, count)
    return prices


@pytest.mark.parametrize("case", EDGE_CASES)
def test_spatial_order_keeps_every_point(case):
    assert sorted(point_blocks.compute_spatial_order(EDGE_CASES[case][0], 8)) == list(range(200))


def test_spatial_order_makes_compact_blocks():
    points, _ = generate_sorted_cloud(2048, 0)
    assert np.ptp(points.reshape(-1, 16, 3), axis=1).mean() < np.ptp(points, axis=0).mean() / 6


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 257), (257, 2), (300, 1100)])
def test_nearest_indices_and_c_transform_match_brute_force(n, m):
    (a, queries), (b, targets), prices = (
        generate_sorted_cloud(n, 1),
        generate_sorted_cloud(m, 2),
        generate_prices(m),
    )
    distances = naive.compute_distance_matrix(a, b)
    assert find_nearest_indices(queries, targets).tolist() == distances.argmin(axis=1).tolist()
    expected = (distances + prices[:m]).min(axis=1)
    np.testing.assert_allclose(
        compute_c_transform(queries, targets, prices)[:n], expected, atol=3e-7
    )


@pytest.mark.parametrize("count", [1, 2, 257, 1100])
def test_auction_satisfies_epsilon_complementary_slackness(count):
    (a, bidders), (b, items), prices = (
        generate_sorted_cloud(count, 1),
        generate_sorted_cloud(count, 2),
        generate_prices(count),
    )
    assignment = np.zeros(count, np.int64)
    assert run_auction(bidders, items, prices, assignment, 0.01, 0, 10**7) > 0
    assert sorted(assignment) == list(range(count))
    values = naive.compute_distance_matrix(a, b) + prices[:count]
    assert (values[np.arange(count), assignment] <= values.min(axis=1) + 0.01 + 1e-6).all()


def test_auction_stops_at_bid_limit():
    (_, bidders), (_, items), assignment = (
        generate_sorted_cloud(100, 1),
        generate_sorted_cloud(100, 2),
        np.zeros(100, np.int64),
    )
    assert run_auction(bidders, items, generate_prices(100), assignment, 0.01, 0, 50) == 0
    assert len(set(assignment)) < 100


@pytest.mark.parametrize("case", EDGE_CASES)
def test_emd_bounds_are_valid_for_any_cutoff(case):
    a, b = (cloud[point_blocks.compute_spatial_order(cloud, 8)] for cloud in EDGE_CASES[case])
    exact = naive.compute_emd(a, b)
    for cutoff_fraction in (0, 0.5, 0.8, 0.9, 0.97, 0.999, 2):
        lower, upper, _ = compute_emd_bounds(a, b, cutoff_fraction * exact, 1e-5)
        assert lower <= exact * (1 + 1e-12)
        assert upper >= exact * (1 - 1e-12)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 9), (9, 1), (40, 40), (60, 45), (53, 97)])
def test_transport_plan_is_feasible_and_optimal(n, m):
    (a, _), (b, _) = generate_sorted_cloud(n, 1), generate_sorted_cloud(m, 2)
    _, cost, rows, columns, masses = solve_transport(a, b, 0)
    assert masses.min() >= 0
    np.testing.assert_allclose(np.bincount(rows, masses), 1 / n)
    np.testing.assert_allclose(np.bincount(columns, masses), 1 / m)
    assert cost == pytest.approx(
        masses @ naive.compute_distance_matrix(a, b)[rows, columns], rel=1e-12
    )
    assert cost == pytest.approx(naive.compute_emd(a, b), rel=1e-9)


@pytest.mark.parametrize(("n", "m"), [(300, 299), (120, 400), (256, 128)])
def test_transport_bounds_certify_early_stop(n, m):
    (a, _), (b, _) = generate_sorted_cloud(n, 1), generate_sorted_cloud(m, 2)
    plan = solve_transport(a, b, 0.05)
    assert plan.lower_bound <= naive.compute_emd(a, b) <= plan.cost <= 1.05 * plan.lower_bound


def test_transport_rejects_too_many_point_pairs():
    with pytest.raises(RaydentError, match="sample them to one size"):
        solve_transport(np.zeros((400_000, 3)), np.zeros((300_000, 3)), 0.01)

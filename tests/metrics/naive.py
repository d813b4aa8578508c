"""Brute-force reference implementations, and edge cases on which other libraries have failed."""

import numpy as np
import ot
from scipy.optimize import linear_sum_assignment


def compute_distance_matrix(a, b):
    return np.linalg.norm(np.asarray(a, float)[:, None] - np.asarray(b, float), axis=-1)


def compute_chamfer(a, b):
    squared = compute_distance_matrix(a, b) ** 2
    return squared.min(axis=1).mean() + squared.min(axis=0).mean()


def compute_emd(a, b):
    costs = compute_distance_matrix(a, b)
    if len(a) == len(b):
        return costs[linear_sum_assignment(costs)].mean()
    scale = costs.max() or 1.0
    return ot.emd2([], [], costs / scale, numItermax=10**7) * scale


def compute_metric_matrix(metric, first, second):
    distance = {"cd": compute_chamfer, "emd": compute_emd}[metric]
    return np.array([[distance(a, b) for b in second] for a in first])


def compute_set_scores(metric, generated, reference):
    pooled = compute_metric_matrix(metric, [*generated, *reference], [*generated, *reference])
    np.fill_diagonal(pooled, np.inf)
    is_generated = np.arange(len(pooled)) < len(generated)
    cross_distances = pooled[is_generated][:, ~is_generated]
    return {
        f"mmd_{metric}": cross_distances.min(axis=0).mean(),
        f"cov_{metric}": len(set(cross_distances.argmin(axis=1))) / len(reference),
        f"nna_{metric}": (is_generated[pooled.argmin(axis=1)] == is_generated).mean(),
    }


def generate_domes(count, point_count, seed=0):
    """Half ellipsoids of about a molar's size, each a little different."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(count, point_count, 3))
    directions[..., 2] = abs(directions[..., 2])
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    return directions * rng.normal(5, 0.4, (count, 1, 3)) + rng.normal(0, 0.3, (count, 1, 3))


def generate_edge_cases(point_count):
    """Named pairs of clouds. `point_count` must be even."""
    rng = np.random.default_rng(1)
    a, b = generate_domes(2, point_count)
    duplicated = np.repeat(a[: point_count // 2], 2, axis=0)
    cluster_offsets = np.repeat([[0, 0, 0], [1e6, 0, 0]], point_count // 2, axis=0)
    return {
        "ordinary": (a, b),
        "identical": (a, rng.permutation(a)),
        "near-identical": (a, rng.permutation(a) + rng.normal(0, 1e-4, a.shape)),
        "closer than float32": (a, rng.permutation(a) + rng.normal(0, 1e-9, a.shape)),
        "duplicated": (duplicated, np.repeat(b[: point_count // 2], 2, axis=0)),
        "duplicated and identical": (duplicated, rng.permutation(duplicated)),
        "duplicated and near": (duplicated, duplicated + rng.normal(0, 1e-7, a.shape)),
        "one point repeated": (np.ones_like(a), b),
        "all one point": (np.ones_like(a), np.ones_like(a)),
        "far from the origin": (a + 1e8, b + 1e8),
        "far from each other": (a, b + 1e6),
        "two distant clusters": (a + cluster_offsets, b + cluster_offsets),
        "one outlier": (a, np.r_[b[1:], [[1e5, 0, 0]]]),
        "tiny": (a * 1e-30, b * 1e-30),
        "huge": (a * 1e30, b * 1e30),
        "on a line": (a * [1, 0, 0], b * [1, 0, 0]),
        "on a grid": (np.round(a / 3), np.round(b / 3)),
    }


def assert_chamfer(value, a, b):
    """The search is in float32, so it may take a point that is farther by its rounding."""
    exact, rounding = compute_chamfer(a, b) ** 0.5, 2e-7 * np.ptp(np.r_[a, b], axis=0).max()
    assert exact * (1 - 1e-9) <= value**0.5 <= exact + rounding


def assert_certified(value, exact, tolerance=0.01):
    assert exact * (1 - 1e-9) <= value <= exact * (1 + tolerance + 1e-9)

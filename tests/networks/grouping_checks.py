"""Run by `tests/metrics/test_gpu.py`, on a GPU or under Triton's interpreter."""

import numpy as np
import pytest
import torch

from raydent.geometry.neighbors import query_ball_points, select_farthest_points
from raydent.networks import grouping_kernels

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
POINT_COUNTS = [1, 35, 600, 4096] if DEVICE.type == "cuda" else [1, 35]


def generate_clouds(point_count):
    """A random cloud, and one on a grid, which has ties, duplicates and points on a ball's edge."""
    rng = np.random.default_rng(point_count)
    clouds = rng.uniform(0, 3, (point_count, 3)), rng.integers(0, 3, (point_count, 3))
    return torch.tensor(np.stack(clouds), dtype=torch.float32)


@pytest.mark.parametrize("point_count", POINT_COUNTS)
def test_farthest_points_match_the_cpu(point_count):
    points, count = generate_clouds(point_count), min(point_count, 512)
    actual = grouping_kernels.sample_farthest_points(points.to(DEVICE), count)
    assert torch.equal(actual.cpu(), select_farthest_points(points, count))


@pytest.mark.parametrize("point_count", POINT_COUNTS)
@pytest.mark.parametrize(("radius", "count"), [(1.0, 20), (0.1, 20), (9.0, 300)])
def test_ball_query_matches_the_cpu(point_count, radius, count):
    points, centers = generate_clouds(point_count), generate_clouds(5)
    actual = grouping_kernels.query_balls(centers.to(DEVICE), points.to(DEVICE), radius, count)
    assert torch.equal(actual.cpu(), query_ball_points(centers, points, radius, count))

import numpy as np
import pytest
import torch

from raydent.errors import RaydentError
from raydent.geometry import neighbors
from raydent.geometry.neighbors import query_ball_points, select_farthest_points
from tests import pytorch3d_reference


def make_clouds(point_count):
    """Return a random cloud, and a grid with ties, duplicates and points on ball boundaries."""
    rng = np.random.default_rng(point_count)
    return torch.tensor(
        np.stack([rng.uniform(0, 3, (point_count, 3)), rng.integers(0, 3, (point_count, 3))])
    ).float()


def select_farthest_points_naive(points, count):
    selected = [0]
    while len(selected) < min(count, len(points)):
        selected.append(int(((points[:, None] - points[selected]) ** 2).sum(-1).amin(1).argmax()))
    return selected + [-1] * (count - len(selected))


def query_ball_points_naive(center, points, radius, count):
    indices = [
        k for k, squared in enumerate(((points - center) ** 2).sum(-1)) if squared < radius**2
    ]
    return (indices + [-1] * count)[:count]


@pytest.mark.parametrize("point_count", [1, 2, 35, 257, 600])
def test_farthest_points_match_naive_loop(point_count):
    points = make_clouds(point_count)
    expected = [select_farthest_points_naive(cloud, 40) for cloud in points]
    assert select_farthest_points(points, 40).tolist() == expected
    sample_count = min(40, point_count)
    assert neighbors._select_farthest_points_torch(points, sample_count).tolist() == [
        row[:sample_count] for row in expected
    ]


@pytest.mark.parametrize("point_count", [1, 2, 35, 257, 600])
@pytest.mark.parametrize(("radius", "count"), [(1.0, 20), (9.0, 300)])
def test_ball_query_matches_naive_loop(point_count, radius, count, monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_PAIRS_PER_CHUNK", 2000)
    points, centers = make_clouds(point_count), make_clouds(5)
    expected = [
        [query_ball_points_naive(c, points[k], radius, count) for c in centers[k]] for k in range(2)
    ]
    assert query_ball_points(centers, points, radius, count).tolist() == expected
    assert (
        neighbors._query_ball_points_torch(centers, points, radius**2, count).tolist() == expected
    )


def test_kernels_accept_strided_tensors_that_require_gradients():
    points = make_clouds(80).double().requires_grad_()[:, ::2]
    contiguous = points.detach().float().contiguous()
    assert torch.equal(select_farthest_points(points, 9), select_farthest_points(contiguous, 9))
    assert torch.equal(
        query_ball_points(points, points, 1.0, 9), query_ball_points(contiguous, contiguous, 1.0, 9)
    )


def test_kernels_reject_invalid_arguments():
    points = make_clouds(5)
    with pytest.raises(RaydentError, match="shape"):
        select_farthest_points(points.transpose(1, 2), 2)
    with pytest.raises(RaydentError, match="count"):
        select_farthest_points(points, 0)
    with pytest.raises(RaydentError, match="batch sizes"):
        query_ball_points(points[:1], points, 1.0, 2)


def test_indices_match_pytorch3d():
    pytorch3d_reference.require_pytorch3d()
    points = make_clouds(700)
    expected = pytorch3d_reference.run_reference(
        "compute_neighborhoods", points=points.numpy(), centres=64, radius=1.0, count=32
    )
    indices = select_farthest_points(points, 64)
    centers = points.take_along_dim(indices[..., None], dim=1)
    np.testing.assert_array_equal(indices, expected["farthest"])
    np.testing.assert_array_equal(query_ball_points(centers, points, 1.0, 32), expected["balls"])

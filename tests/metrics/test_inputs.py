import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from raydent import metrics
from raydent.errors import RaydentError
from tests.metrics import naive

pytestmark = pytest.mark.parametrize("distance", [metrics.chamfer, metrics.emd])
A, B = naive.generate_domes(6, 30).reshape(2, 3, 30, 3)


def create_fake_pointclouds(points, lengths):
    return SimpleNamespace(
        points_padded=lambda: torch.tensor(points), num_points_per_cloud=lambda: np.array(lengths)
    )


def test_output_type_and_shape_follow_input(distance):
    assert isinstance(distance(A[0], B[0]), float)
    assert distance(A[:1], B[:1]).shape == (1,)
    assert distance(A[0], B).tolist() == [distance(A[0], b) for b in B]
    assert distance(torch.tensor(A[0]), B[0]).shape == ()
    for input_dtype, expected_dtype in (
        (torch.float64,) * 2,
        (torch.float32,) * 2,
        (torch.half, torch.float32),
    ):
        values = distance(torch.tensor(A, dtype=input_dtype), torch.tensor(B, dtype=input_dtype))
        assert values.dtype == expected_dtype
        np.testing.assert_allclose(values, distance(A, B), rtol=0.01)


def test_strided_and_read_only_views_are_accepted(distance):
    read_only = B.copy()
    read_only.flags.writeable = False
    for view in A[:, ::2], A[::-1, ::-1], np.asfortranarray(A), np.broadcast_to(A[0], A.shape):
        expected = distance(view.copy(), B)
        np.testing.assert_allclose(distance(view, read_only), expected)
        np.testing.assert_allclose(distance(view, torch.tensor(B)), expected)
    transposed = torch.tensor(A.transpose(0, 2, 1).copy()).transpose(1, 2)
    np.testing.assert_allclose(distance(transposed, torch.tensor(B)), distance(A, B))


def test_ragged_clouds_ignore_their_padding(distance):
    lengths = [30, 1, 17]
    ragged = [cloud[:length] for cloud, length in zip(A, lengths, strict=True)]
    expected = [distance(a, b) for a, b in zip(ragged, B, strict=True)]
    nan_padded = np.where(np.arange(30)[:, None] < np.reshape(lengths, (3, 1, 1)), A, np.nan)
    for clouds in (
        ragged,
        [torch.tensor(cloud) for cloud in ragged],
        create_fake_pointclouds(nan_padded, lengths),
    ):
        np.testing.assert_allclose(distance(clouds, B), expected)


@pytest.mark.parametrize("point_count", [8, 5])
def test_gradients_match_finite_differences(distance, point_count):
    a, b = (torch.tensor(x, requires_grad=True) for x in (A[:2, :8], B[:2, :point_count]))
    assert torch.autograd.gradcheck(distance, (a, b))


def test_coincident_points_have_a_zero_gradient(distance):
    a = torch.tensor(A, requires_grad=True)
    distance(a, A).sum().backward()
    assert torch.equal(a.grad, torch.zeros_like(a))


@pytest.mark.parametrize(
    ("invalid_input", "message"),
    [
        (A[0].T, r"shape \(N, 3\)"),
        (A[None], "shape"),
        (A[0, 0], "shape"),
        (A[:, :0], "empty"),
        ([], "empty"),
        ([A[0], A[1, :0]], r"a\[1\] is empty"),
        ([[0, 0, 0], [1, 1]], "differ in length"),
        (A[:2], "2 clouds and b has 3"),
        (A * np.nan, "NaN"),
        (torch.tensor(A) * np.inf, "infinite"),
        (A * 1e200, "large"),
        (A + 1j, "real numbers"),
        ("tooth.ply", "real numbers"),
        (None, "real numbers"),
        (create_fake_pointclouds(A, [30, 31, 2]), "lengths"),
        (create_fake_pointclouds(A, [30, 0, 2]), "empty"),
    ],
)
def test_invalid_input_raises_descriptive_error(distance, invalid_input, message):
    with pytest.raises(RaydentError, match=message):
        distance(invalid_input, B)


def test_arrays_need_neither_torch_nor_ray(distance):
    script = (
        "import sys; from raydent import metrics;"
        f"assert metrics.{distance.__name__}([[0, 0, 0]], [[0, 3, 4]]) in (50, 5);"
        "print(sorted({'torch', 'ray', 'mlflow', 'triton', 'pytorch3d'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"

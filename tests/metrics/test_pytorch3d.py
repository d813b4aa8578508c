import numpy as np
import torch

from raydent import metrics
from tests import pytorch3d_reference
from tests.metrics import naive


def test_chamfer_and_gradient_match_pytorch3d():
    pointclouds = pytorch3d_reference.import_structures().Pointclouds
    a, b = naive.generate_domes(6, 300).reshape(2, 3, 300, 3).astype(np.float32)
    a_lengths, b_lengths = [300, 1, 257], [300, 120, 2]
    expected = pytorch3d_reference.run_reference(
        "compute_chamfer", a=a, b=b, a_lengths=a_lengths, b_lengths=b_lengths
    )
    leaf = torch.tensor(a, requires_grad=True)
    first = pointclouds([cloud[:length] for cloud, length in zip(leaf, a_lengths, strict=True)])
    second = pointclouds([torch.tensor(b[k, :length]) for k, length in enumerate(b_lengths)])
    values = metrics.chamfer(first, second)
    values.sum().backward()
    np.testing.assert_allclose(values.detach(), expected["values"], rtol=1e-5)
    np.testing.assert_allclose(leaf.grad, expected["gradient"], rtol=1e-4, atol=1e-6)
    assert metrics.generative(first, first)["mmd_emd"] == 0

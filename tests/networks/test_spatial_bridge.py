from copy import deepcopy

import numpy as np
import pytest
import torch

from raydent.networks.batches import load_crown_batch
from raydent.networks.domain_axis import AgeAxis
from raydent.networks.field_diffusion import FieldCondition, FieldDiffusion
from raydent.networks.field_gaussians import CELL_COUNT
from raydent.networks.gaussian_transport import NOISE_SIZE, GaussianTransport
from raydent.networks.ode_solvers import solve_adams_bashforth
from raydent.networks.sharded_rng import CpuShardedRng
from raydent.training.muon import Muon, orthogonalize_matrix


@pytest.fixture(scope="module")
def latents(model, dataset):
    rows = dataset.get_rows("test", "young")[:3]
    return model.pipeline.encode_crowns(load_crown_batch(dataset, rows, 0, "cpu"))


@pytest.fixture(scope="module")
def bridge(model):
    """The model's bridge with a nonzero denoiser, which its small cohort does not train."""
    bridge, generator = deepcopy(model.pipeline.translator), torch.Generator().manual_seed(0)
    for weight in bridge.diffusion.network.head.parameters():
        weight.data.normal_(0, 0.02, generator=generator)
    bridge.solver_steps = 8
    return bridge.requires_grad_(False)


def test_small_cohort_keeps_gaussian_baseline(model, latents):
    translator = model.pipeline.translator
    assert torch.equal(
        translator(latents, 0, 1), translator.apply_gaussian_transport(latents, 0, 1)
    )


def test_solver_error_cancels_within_one_domain(bridge, latents):
    assert (bridge(latents, 0, 0) - latents).abs().max() < 1e-4
    assert (
        bridge(latents, 0, 1) - bridge.apply_gaussian_transport(latents, 0, 1)
    ).abs().max() > 1e-3


def test_teeth_are_independent_and_zero_noise_is_the_median(bridge, latents):
    medians = bridge(latents, 0, 1)
    assert torch.allclose(bridge(latents[1:2], 0, 1), medians[1:2], atol=1e-4)
    assert torch.equal(bridge.sample_outcomes(latents, 0, 1, torch.zeros(3, NOISE_SIZE)), medians)


@pytest.mark.parametrize(("source", "target"), [(0, 1), (1, 0)])
def test_samples_have_target_spread_and_interval_holds_80_percent(source, target):
    generator, transport = torch.Generator().manual_seed(0), GaussianTransport(2)
    transport.axes[0, 0] = transport.projections[0, 0] = transport.volume_weights[0] = 1
    transport.deviations[1, 0] = 3
    weights, fields = torch.eye(2)[[source, target]], torch.zeros(2000, CELL_COUNT)
    fields[:, 0] = transport.deviations[source, 0] * torch.randn(2000, generator=generator)
    noise = torch.randn(2000, NOISE_SIZE, generator=generator)
    samples, medians = (transport.transport_fields(fields, weights, n)[:, 0] for n in (noise, None))
    assert samples.std() == pytest.approx(transport.deviations[target, 0].item(), rel=0.05)
    is_inside = (samples - medians).abs() < transport.compute_interval_offset(weights)[0]
    # Toward the narrower domain, the interval also allows for misjudging the tooth's own change.
    assert is_inside.float().mean() == pytest.approx(0.8 if target else 0.95, abs=0.03)


def test_denoiser_learns_what_no_gaussian_can():
    """A square at a random position has a sparse edge, which a linear denoiser blurs."""
    torch.manual_seed(0)
    images = torch.zeros(200, 64, 64)
    for image, (row, column) in zip(images, torch.randint(56, (200, 2)), strict=True):
        image[row : row + 8, column : column + 8] = 1
    fields, diffusion = (
        images.flatten(1),
        FieldDiffusion(gaussian_count=1, feature_count=1, width=8),
    )
    no_axes = torch.zeros(1, CELL_COUNT)
    diffusion.gaussians.fit_covariances(fields, no_axes, no_axes, torch.zeros(1, len(fields), 1))

    def compute_loss(rows, seed):
        count = len(rows)
        condition = FieldCondition(
            0 * fields[rows], torch.zeros(count).long(), torch.ones(count, 1)
        )
        return diffusion.compute_loss(fields[rows], condition, CpuShardedRng((seed,), count))

    validation_rows, optimizer = torch.arange(168, 200), Muon(diffusion.parameters(), lr=0.01)
    initial_loss = compute_loss(validation_rows, 0).item()
    for step in range(80):
        optimizer.zero_grad()
        compute_loss(torch.randint(168, (8,)), 1 + step).backward()
        optimizer.step()
    assert compute_loss(validation_rows, 0) < 0.85 * initial_loss


def test_age_weights_interpolate_and_extrapolate_linearly():
    axis = AgeAxis()
    axis.knots.copy_(torch.tensor([20, 40, 70, 70]))
    axis.last_index.fill_(2)
    ages = torch.linspace(10, 95, 18)
    weights = axis.compute_weights(ages)
    assert torch.allclose(weights @ axis.knots, ages)
    assert torch.allclose(weights.sum(dim=1), torch.ones(18))
    assert not weights[:, 3].any()


def test_adams_bashforth_is_second_order():
    errors = [
        solve_adams_bashforth(lambda y, t: -y, torch.ones(1).double(), np.linspace(0, 1, n + 1))
        - np.exp(-1)
        for n in (40, 80)
    ]
    assert (errors[0] / errors[1]).item() == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_orthogonalized_matrix_has_singular_values_near_one(shape):
    matrix = 50 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    result = orthogonalize_matrix(matrix)
    assert (torch.linalg.svdvals(result) - 1).abs().max() < 0.35
    assert (result * matrix).sum() > 0.6 * torch.linalg.svdvals(matrix).sum()


def test_muon_resumes_from_its_state():
    torch.manual_seed(0)
    inputs, layer = torch.randn(32, 12), torch.nn.Linear(12, 12)

    def run_step(module, optimizer):
        optimizer.zero_grad()
        (module(inputs) - inputs).square().mean().backward()
        optimizer.step()

    optimizer = Muon(layer.parameters(), lr=0.01)
    run_step(layer, optimizer)
    copied_layer = deepcopy(layer)
    resumed = Muon(copied_layer.parameters(), lr=0.01)
    resumed.load_state_dict(deepcopy(optimizer.state_dict()))
    run_step(layer, optimizer)
    run_step(copied_layer, resumed)
    assert torch.equal(layer.weight, copied_layer.weight)
    assert torch.equal(layer.bias, copied_layer.bias)

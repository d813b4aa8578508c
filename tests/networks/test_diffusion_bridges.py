"""The bridges and ODE solvers, on problems with closed-form solutions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.networks.age_bridge import AgeBridge
from raydent.networks.ddib_paper import DdimBridge
from raydent.networks.gaussian_bridge import GaussianBridge
from raydent.networks.ode_solvers import solve_euler, solve_rk4
from raydent.networks.settings import TrainingSettings
from raydent.statistics.domain_gaussians import DomainGaussians, WearPrior, fit_gaussians
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext


def train_bridge(domains, steps=0, width=64):
    """Return a bridge between the sample arrays `domains`, trained for `steps`, and its data."""
    torch.manual_seed(0)
    latent_size = domains[0].shape[1]
    bridge = GaussianBridge(
        domain_count=len(domains),
        latent_size=latent_size,
        width=width,
        depth=3,
        active_axis_count=latent_size,
        solver_steps=5,
    )
    latents = np.concatenate(domains)
    labels = np.repeat(np.arange(len(domains)), [len(samples) for samples in domains])
    tensors = [torch.tensor(samples, dtype=torch.float32) for samples in domains]
    bridge.initialize_from_gaussians(
        fit_gaussians(latents, labels, np.arange(len(latents)), latent_size), tensors
    )
    rows = [np.flatnonzero(labels == label) for label in range(len(domains))]
    objective = bridge.build_denoising_objective(
        torch.cat(tensors), [(r[500:], r[:500]) for r in rows]
    )
    loop = TrainingLoop(
        objective,
        TrainingSettings(steps=steps, batch=256, learning_rate=0.01),
        0,
        DistributedContext(),
    )
    while not loop.is_finished:
        loop.run_step()
    loop.restore_best_weights()
    return bridge.requires_grad_(False), tensors


@pytest.mark.parametrize(("solver", "order"), [(solve_euler, 1), (solve_rk4, 4)])
def test_solver_converges_at_its_order(solver, order):
    def compute_error(steps):
        end = solver(lambda y, t: t * y, torch.ones(1).double(), np.linspace(0, 1, steps + 1))
        return abs(end.item() - np.exp(0.5))

    assert np.log2(compute_error(16) / compute_error(32)) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("steps", [0, 100])
def test_gaussian_bridge_matches_closed_form_affine_map(steps):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    source_scales, target_scales, shift = (
        np.array([1, 0.5, 0.2]),
        np.array([2, 0.3, 0.2]),
        np.array([1, -2, 3]),
    )
    domains = [
        rng.normal(size=(20000, 3)) * deviation @ rotation
        for deviation in (source_scales, target_scales)
    ]
    bridge, _ = train_bridge([domains[0], domains[1] + shift], steps)
    probes = rng.normal(size=(200, 3)).clip(-2, 2)
    translated = bridge(torch.tensor(probes * source_scales @ rotation).float(), 0, 1).numpy()
    assert np.abs(translated - (probes * target_scales @ rotation + shift)).mean() < 0.03


def test_trained_bridge_reproduces_bimodal_target():
    rng = np.random.default_rng(1)

    def sample_bimodal(gap):
        modes = gap * rng.choice([-1, 1], 4000) + np.sqrt(1 - gap**2) * rng.normal(size=4000)
        return np.c_[modes, rng.normal(size=4000)]

    bridge, (source, target) = train_bridge([sample_bimodal(0.6), sample_bimodal(0.97)], steps=600)

    def compute_gap_fraction(latents):
        return (latents[:, 0].abs() < 0.5).float().mean()

    translated = bridge(source, 0, 1)
    assert compute_gap_fraction(target) < 0.04
    assert compute_gap_fraction(bridge.apply_gaussian_transport(source, 0, 1)) > 0.3
    assert compute_gap_fraction(translated) < 0.12
    assert (translated[:, 0].sign() == source[:, 0].sign()).float().mean() > 0.93
    assert (bridge(translated, 1, 0) - source).abs().mean() < 0.01


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), magnitude=st.floats(0.1, 30))
def test_gaussian_bridge_is_invertible_and_transitive(seed, magnitude):
    rng = np.random.default_rng(seed)
    bridge = GaussianBridge(
        domain_count=3, latent_size=4, width=8, depth=1, active_axis_count=2, solver_steps=2
    )
    axes = np.eye(4) + 0.2 * rng.normal(size=(4, 4))
    gaussians = DomainGaussians(axes, rng.normal(size=(3, 4)), rng.uniform(0.5, 2, (3, 4)))
    latents = torch.tensor(magnitude * rng.normal(size=(8, 4))).float()
    bridge.initialize_from_gaussians(gaussians, [latents] * 3)
    translated = bridge(latents, 0, 1)
    assert torch.allclose(bridge(translated, 1, 0), latents, atol=1e-3 * (1 + magnitude))
    assert torch.allclose(
        bridge(translated, 1, 2), bridge(latents, 0, 2), atol=1e-3 * (1 + magnitude)
    )


def test_gaussian_bridge_does_not_scale_outlier_excess():
    bridge = GaussianBridge(
        domain_count=2, latent_size=1, width=8, depth=1, active_axis_count=1, solver_steps=1
    )
    latents = torch.tensor([[1.0], [100.0]])
    bridge.initialize_from_gaussians(
        DomainGaussians(np.eye(1), np.zeros((2, 1)), np.array([[1.0], [2.0]])), [latents] * 2
    )
    assert bridge(latents, 0, 1).flatten().tolist() == pytest.approx([2, 103])


def test_fit_gaussians_keeps_equal_variances_for_small_identical_cohorts():
    rng = np.random.default_rng(2)
    latents = rng.normal(size=(60, 100)) * np.geomspace(0.2, 0.005, 100)
    gaussians = fit_gaussians(latents, np.arange(60) % 2, np.arange(60), rank=12)
    assert (
        np.abs(np.log(gaussians.standard_deviations[0] / gaussians.standard_deviations[1])).max()
        < 0.3
    )


def test_wear_prior_keeps_change_and_removes_sampling_error():
    rng = np.random.default_rng(3)
    domains = np.arange(40) % 2
    latents = rng.normal(0, 0.2, (40, 10)) + np.outer(domains, np.eye(10)[0])
    prior = WearPrior(
        change_covariance=np.diag([1] + [1e-6] * 9), anatomy_covariance=1e-4 * np.eye(10)
    )
    gap = np.diff(fit_gaussians(latents, domains, np.arange(40), 2, prior).means, axis=0)[0]
    assert gap[0] == pytest.approx(1, abs=0.15)
    assert np.abs(gap[1:]).max() < 0.005


@pytest.mark.parametrize(("steps", "tolerance"), [(1000, 0.02), (100, 0.1)])
def test_ddim_with_exact_denoisers_matches_gaussian_map(steps, tolerance):
    bridge = DdimBridge(domain_count=2, latent_size=1, width=8, depth=1, solver_steps=steps)

    class ExactDenoiser(torch.nn.Module):
        def __init__(self, mean, deviation):
            super().__init__()
            self.mean, self.deviation = mean, deviation

        def forward(self, x, level):
            sigma = bridge.sigmas[level, None]
            scale = (1 + sigma**2).sqrt()
            noise = sigma * (x * scale - self.mean) / (self.deviation**2 + sigma**2)
            return noise * scale - sigma * x

    bridge.denoisers = torch.nn.ModuleList([ExactDenoiser(0.0, 1.0), ExactDenoiser(1.0, 0.5)])
    latents = torch.tensor([[-1.0], [0.0], [1.5]])
    assert torch.allclose(bridge(latents, 0, 1), 1 + 0.5 * latents, atol=tolerance)


def test_age_bridge_interpolates_and_extrapolates_bin_means():
    bridge = AgeBridge(latent_size=1, width=8, depth=1, active_axis_count=1, solver_steps=1)
    gaussians = DomainGaussians(np.eye(1), np.array([[0.0], [1.0], [3.0]]), np.ones((3, 1)))
    bridge.initialize_from_gaussians(gaussians, [torch.zeros(2, 1)] * 3)
    bridge.set_age_bins([20, 40, 60], (15, 70))
    translated = [bridge(torch.zeros(1, 1), 20, age).item() for age in (15, 20, 30, 50, 70)]
    assert translated == pytest.approx([-0.25, 0, 0.5, 2, 4])

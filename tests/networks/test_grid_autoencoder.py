import numpy as np
import pytest
import torch
from scipy import ndimage

from raydent.geometry.chart import Chart
from raydent.networks.batches import load_crown_batch
from raydent.networks.grid_autoencoder import (
    MAX_CORRECTION_MM,
    GridAutoencoder,
    pack_latents,
    unpack_latents,
)
from raydent.networks.grid_resampling import MARGIN_CELLS, GridResampler
from raydent.teeth.template import Template

pytestmark = pytest.mark.usefixtures("disable_gradients")


@pytest.fixture
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def crowns(dataset):
    return load_crown_batch(dataset, dataset.get_rows("test")[:4], 512, "cpu")


@pytest.fixture
def untrained(dataset):
    torch.manual_seed(0)
    network = GridAutoencoder(width=8, depth=1, noise_mm=0.02).eval()
    network.initialize_from_data(dataset)
    return network


@pytest.fixture
def perturbed(untrained, disable_gradients):
    """A network whose residuals are not zero."""
    for weight in untrained.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return untrained


def test_latent_is_the_unshuffled_field_and_the_position(untrained, crowns):
    latents = untrained.encode_crowns(crowns._replace(positions=torch.tensor([0, 5, 8, 15])))
    fields, one_hot = unpack_latents(latents)
    assert latents.shape == (4, untrained.latent_size) == (4, 4 * 32 * 32 + 16)
    assert torch.equal(latents[:, 1024:2048].view(4, 32, 32), fields[:, 0, ::2, 1::2])
    assert torch.equal(one_hot, torch.eye(16)[[0, 5, 8, 15]])
    assert torch.equal(pack_latents(fields, one_hot), latents)


def test_field_is_the_normal_offset_in_millimeters(perturbed, crowns, dataset):
    template = dataset.template
    expected = (crowns.radii.numpy() - template.radii) * template.ray_cosines
    fields = unpack_latents(perturbed.encode_crowns(crowns))[0][:, 0].numpy()
    errors_mm = np.abs(fields - expected)[:, template.region_mask]
    assert errors_mm.mean() < MAX_CORRECTION_MM / 2 < np.abs(expected).mean() / 5


def test_untrained_network_beats_interpolation_of_the_coarse_map(untrained, crowns, dataset):
    def compute_rms_error_mm(fine_radii):
        errors = (fine_radii - crowns.fine_radii).numpy() * dataset.template.fine_ray_cosines
        return np.sqrt((errors[:, dataset.template.fine_region_mask] ** 2).mean())

    decoded = untrained.decode_fine_radii(untrained.encode_crowns(crowns))
    interpolated = untrained.resampler.upsample_fields(crowns.radii[:, None])
    assert compute_rms_error_mm(decoded) < min(0.01, compute_rms_error_mm(interpolated))


def test_latent_ignores_the_scan_beyond_the_margin(perturbed, crowns, dataset):
    is_beyond = ndimage.distance_transform_edt(~dataset.template.region_mask) > MARGIN_CELLS
    fine_radii = crowns.fine_radii.clone()
    fine_radii[:, is_beyond.repeat(2, 0).repeat(2, 1)] = torch.nan
    assert torch.equal(
        perturbed.encode_crowns(crowns._replace(fine_radii=fine_radii)),
        perturbed.encode_crowns(crowns),
    )


def test_decoder_reads_only_the_latent(untrained, crowns):
    latents = untrained.encode_crowns(crowns)
    errors_mm = (untrained.decode_points(crowns, latents, latents) - crowns.points).norm(dim=-1)
    assert errors_mm.median() < 0.01
    stripped = crowns._replace(points=2 * crowns.points, fine_radii=None, radii=None)
    torch.testing.assert_close(
        untrained.decode_points(stripped, None, latents),
        untrained.decode_points(crowns, latents, latents),
    )


@pytest.mark.parametrize("scales", [(1.0, 1.0, 1.0), (1.0, 0.6, 1.5)])
def test_points_project_onto_their_own_cells(dataset, scales):
    chart, source = Chart(scales), dataset.template
    resampler = GridResampler()
    resampler.set_template(Template(source.radii, source.seen, source.modes, chart=chart))
    radii = 5 + np.random.default_rng(0).random((128, 128))
    expected = torch.tensor(chart.fine.compute_points(radii)[chart.fine.disk_mask]).float()[None]
    projected = resampler.project_points(0.7 * expected, torch.tensor(radii).float()[None])
    torch.testing.assert_close(projected, expected, rtol=0, atol=1e-3)


def test_surface_keeps_its_resolution_under_autocast(perturbed, crowns):
    expected = perturbed.decode_fine_radii(perturbed.encode_crowns(crowns))
    with torch.autocast("cpu", torch.bfloat16):
        decoded = perturbed.decode_fine_radii(perturbed.encode_crowns(crowns))
    assert (decoded - expected).abs().mean() < 0.001

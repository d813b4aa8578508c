"""Coordinates keep float32's resolution when a network trains in bfloat16."""

import pytest
import torch

from raydent.networks import vfnet_paper
from raydent.networks.batches import CrownBatch
from raydent.networks.logan import LoganAutoencoder
from raydent.networks.sharded_rng import CpuShardedRng


def generate_points(*shape):
    return 8 * torch.rand(*shape, 3, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_logan_decodes_its_initial_tooth_under_autocast():
    network = LoganAutoencoder(thinning=8, points=512, loss_points=64, loss_tolerance=0.1)
    network.initialize_decoder(tooth := generate_points(2048))
    network.decoder[-1].weight.zero_()
    latents = torch.ones(1, network.latent_size)
    with torch.autocast("cpu", torch.bfloat16):
        decoded = network.decode_points(
            CrownBatch(torch.empty(0), tooth[None], None, None), latents, latents
        )
    torch.testing.assert_close(decoded[0], tooth, rtol=0, atol=1e-5)


@torch.no_grad()
def test_paper_vfnet_decodes_in_float32_under_autocast():
    network = vfnet_paper.PaperVFNet(latent_size=8, width=16, point_count=64)
    network.folds[-1][-1].weight.zero_()
    network.folds[-1][-1].bias.fill_(0.7001)
    crowns, latents = (
        CrownBatch(torch.empty(0), generate_points(1, 64), None, None),
        torch.ones(1, 8),
    )
    with torch.autocast("cpu", torch.bfloat16):
        decoded = network.decode_points(crowns, latents, latents)
    torch.testing.assert_close(decoded, network.decode_points(crowns, latents, latents))


def test_augmentation_ignores_autocast():
    points = generate_points(8, 64)
    with torch.autocast("cpu", torch.bfloat16):
        augmented = vfnet_paper._augment_points(points, CpuShardedRng((0,), 8))
    torch.testing.assert_close(
        augmented, vfnet_paper._augment_points(points, CpuShardedRng((0,), 8))
    )


@pytest.mark.parametrize("scale", [0, 1e-4, 0.3])
def test_rotations_match_the_matrix_exponential(scale):
    matrices = scale * generate_points(16, 3) / 8
    skew = matrices - matrices.mT
    torch.testing.assert_close(vfnet_paper.compute_rotations(skew), torch.linalg.matrix_exp(skew))

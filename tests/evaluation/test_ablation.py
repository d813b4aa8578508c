import pytest
import torch

import raydent
from raydent.evaluation.ablation import remove_networks
from raydent.networks.batches import iterate_crown_batches
from raydent.networks.layers import hash_weights
from raydent.networks.spatial_bridge import SpatialBridge
from raydent.storage import open_blob_store
from raydent.training.config import apply_overrides
from raydent.training.recipe import create_pipeline


@pytest.mark.parametrize("autoencoder", ["grid", "vfnet"])
def test_ablated_autoencoder_equals_untrained_one(
    make_model, tiny_settings, dataset, tmp_path, autoencoder
):
    settings = apply_overrides(tiny_settings, {"autoencoder": autoencoder})
    model = raydent.load(make_model(settings))
    for parameter in model.pipeline.autoencoder.parameters():
        parameter.data.add_(0.01)  # Early stopping may have restored the initial weights.
    digest = hash_weights(model.pipeline)
    ablated = remove_networks(model, dataset, open_blob_store(tmp_path)).pipeline
    untrained = create_pipeline(dataset, settings).autoencoder.eval()
    untrained.initialize_from_data(dataset)
    crowns = next(iterate_crown_batches(dataset, dataset.get_rows("test")[:2], 64, "cpu"))

    def reconstruct_points(network):
        latents = network.encode_crowns(crowns)
        return network.decode_points(crowns, latents, latents)

    expected = reconstruct_points(untrained)
    assert torch.allclose(reconstruct_points(ablated.autoencoder), expected, atol=1e-4)
    assert not torch.allclose(reconstruct_points(model.pipeline.autoencoder), expected, atol=1e-4)
    assert torch.equal(ablated.hidden_motion, model.pipeline.hidden_motion)
    assert hash_weights(model.pipeline) == digest


def test_model_without_closed_form_part_gets_fitted_baseline(
    make_model, tiny_settings, dataset, tmp_path
):
    overrides = {"autoencoder": "vfnet", "translator": "cyclegan"}
    model = raydent.load(make_model(apply_overrides(tiny_settings, overrides)))
    ablated = remove_networks(model, dataset, open_blob_store(tmp_path))
    assert isinstance(ablated.pipeline.translator, SpatialBridge)
    scan = ablated.align_scan(dataset.load_test_scan(dataset.get_rows("test", "young")[0]))
    crowns = ablated.collate_crowns([scan.crown])
    shift = ablated.pipeline.translator.apply_mean_shift
    output = ablated.pipeline.translate_crowns(crowns, lambda latents: shift(latents, 0, 1))
    assert ablated.apply_displacement(scan, output.displacements_mm[0]).change.volume_mm3 < -5

"""Each network's training stage, initialized but not trained."""

import torch

from raydent.training import recipe
from raydent.training.config import apply_overrides

VFNET = {"autoencoder": "vfnet"}
# The stage to test, and the settings that select its network.
NETWORKS = {
    "grid": ("grid", {}),
    "unet": ("unet", {}),
    "unet_age": ("unet", {"translator": "age"}),
    "vfnet": ("vfnet", VFNET),
    "vfnet_paper": ("vfnet", VFNET | {"vfnet": {"design": "paper"}}),
    "logan": ("logan", {"autoencoder": "logan"}),
    "ddib": ("ddib", VFNET),
    "ddib_paper": ("ddib", VFNET | {"ddib": {"design": "paper"}}),
    "age": ("age", VFNET | {"translator": "age"}),
    "cyclegan": ("cyclegan", VFNET | {"translator": "cyclegan"}),
    "classifier": ("classifier", {}),
}


def initialize_network(network, runner, dataset, settings):
    """Return the objective and schedule of `network`, whose weights are perturbed."""
    stage_name, overrides = NETWORKS[network]
    settings = apply_overrides(settings, overrides)
    if stage_name == "classifier":
        module = recipe.create_classifier(dataset, settings)
        stages = [recipe.build_classifier_stage(dataset, settings)]
    else:
        module = recipe.create_pipeline(dataset, settings)
        stages = recipe.build_stages(dataset, settings)
    if stages[0].name != stage_name:
        runner.run_stage(stages.pop(0), module)
    objective = runner.initialize_stage(stages[0], module)
    torch.manual_seed(0)
    with torch.no_grad():  # Zero-initialized layers would block the gradients of earlier layers.
        for weight in objective.module.parameters():
            weight += 0.02 * torch.randn_like(weight)
    return objective, stages[0].schedule

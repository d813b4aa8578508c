"""The evaluated systems: trained models, and the baselines that a model must outperform."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from raydent.evaluation.ablation import GAUSSIAN_TRANSLATORS
from raydent.geometry.surface import FloatArray
from raydent.model.model import Model
from raydent.networks.tensor_types import Latents

LatentTransform = Callable[[Latents, float, float], Latents]

ABLATED_SYSTEM_NAME = "Without networks"
_SMOOTHING_SIGMA_CELLS = 2  # About 0.6 mm.


@dataclass(frozen=True)
class EvaluatedSystem:
    """A model or a baseline. Each is one row of the report's tables."""

    name: str
    model: Model
    bridge: LatentTransform | None = None
    # Maps radial maps to displacements in mm. Used only without a `bridge`.
    radial_filter: Callable[[FloatArray], FloatArray] = np.zeros_like
    # Score the decoder's points, as the paper does, instead of the displaced scan.
    uses_decoder_output: bool = False
    is_baseline: bool = False

    @property
    def has_outcome_range(self) -> bool:
        """Whether the system gives an interval and samples. A baseline gives only the median."""
        return self.model.has_outcome_range and not self.is_baseline

    @property
    def reports_reconstruction(self) -> bool:
        """Whether the system has its own autoencoder. The other baselines share one."""
        return not self.is_baseline or self.name == ABLATED_SYSTEM_NAME


def create_trained_system(
    name: str, model: Model, uses_decoder_output: bool = False
) -> EvaluatedSystem:
    """Return a system that uses `model`'s translator."""
    return EvaluatedSystem(
        name, model, model.pipeline.translate_latents, uses_decoder_output=uses_decoder_output
    )


def create_baseline_systems(ablated_model: Model) -> list[EvaluatedSystem]:
    """Return the baselines, for the result of `ablation.remove_networks`."""

    def compute_smoothing_displacements(radii: FloatArray) -> FloatArray:
        return ndimage.gaussian_filter(radii, _SMOOTHING_SIGMA_CELLS, axes=(1, 2)) - radii

    translator = ablated_model.pipeline.translator
    assert isinstance(translator, GAUSSIAN_TRANSLATORS)
    create_baseline = partial(EvaluatedSystem, model=ablated_model, is_baseline=True)
    return [
        create_baseline("Do nothing"),
        create_baseline("Smoothing", radial_filter=compute_smoothing_displacements),
        create_baseline("Mean shift", bridge=translator.apply_mean_shift),
        create_baseline(ABLATED_SYSTEM_NAME, bridge=translator.apply_gaussian_transport),
    ]

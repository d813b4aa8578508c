"""The range of outcomes of a translation: its median, its bounds and seeded samples.

This is the only caller of the translator's outcome methods. The endpoint runs `bridge_outcomes`
and `decode_outcomes` in separate deployments; everything else calls `Model.predict_outcomes`.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raydent.geometry.surface import BoolArray, FloatArray, Surface
from raydent.model.pipeline import TranslationPipeline
from raydent.networks.batches import CrownBatch
from raydent.networks.tensor_types import Latents


@dataclass(frozen=True)
class TranslationPlan:
    """What to compute for a batch of teeth. `Model.plan_translation` returns a valid one."""

    source: float  # A domain index, or an age in years.
    target: float
    checks_source: bool = False  # The source was inferred, so each tooth is checked against it.
    sample_numbers: tuple[int, ...] = ()  # From 1.
    seed: int = 0


@dataclass(frozen=True)
class ToothOutcomes:
    """The displacement maps of one tooth's outcomes, in mm."""

    median_mm: FloatArray
    bounds_mm: FloatArray  # At the 10th and 90th percentiles of volume. Empty if unsupported.
    samples_mm: FloatArray  # One per `TranslationPlan.sample_numbers`.
    is_source_mismatch: bool


def compute_noise_key(scan: Surface) -> int:
    """Return a 56-bit hash of the vertices of `scan`, which seeds its samples.

    A tooth's samples therefore depend neither on its name nor on the rest of its batch.
    """
    return int.from_bytes(hashlib.sha256(scan.vertices.astype("<f4").tobytes()).digest()[:7])


@torch.inference_mode()
def bridge_outcomes(
    pipeline: TranslationPipeline, plan: TranslationPlan, latents: Latents, noise_keys: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the outcomes' latents, and whether each tooth contradicts an inferred source.

    The latents are (teeth, outcomes, latent_size): the median, any two bounds, then the samples.
    """
    translator, direction = pipeline.translator, (plan.source, plan.target)
    mismatches = latents.new_zeros(len(latents), dtype=torch.bool)
    if plan.source == plan.target:
        bound_count = 2 if translator.outcome_noise_size else 0
        return torch.stack([latents] * (1 + bound_count + len(plan.sample_numbers)), 1), mismatches
    if plan.checks_source:
        mismatches = translator.find_domain_mismatches(latents, *direction)
    medians = pipeline.translate_latents(latents, *direction)
    outcomes = [medians, *(translator.bound_outcomes(latents, medians, *direction) or ())]
    for number in plan.sample_numbers:
        generators = [
            np.random.default_rng([key, number, plan.seed]) for key in noise_keys.tolist()
        ]
        noise = np.array([rng.standard_normal(translator.outcome_noise_size) for rng in generators])
        outcomes.append(translator.sample_outcomes(latents, *direction, latents.new_tensor(noise)))
    return torch.stack(outcomes, 1), mismatches


def decode_outcomes(
    pipeline: TranslationPipeline, crowns: CrownBatch, latents: Latents, outcome_latents: Tensor
) -> FloatArray:
    """Return (teeth, outcomes, size, size) displacements in mm for `bridge_outcomes`' latents.

    They are float32, the networks' precision, which halves the endpoint's messages.
    """
    maps = [pipeline.decode_displacements(crowns, latents, o) for o in outcome_latents.unbind(1)]
    return np.stack(maps, axis=1, dtype=np.float32)


def split_outcomes(
    plan: TranslationPlan, displacements_mm: FloatArray, mismatches: BoolArray
) -> list[ToothOutcomes]:
    """Return each tooth's part of the results of `decode_outcomes` and `bridge_outcomes`."""
    sample_start = displacements_mm.shape[1] - len(plan.sample_numbers)
    return [
        ToothOutcomes(maps[0], maps[1:sample_start], maps[sample_start:], bool(is_mismatch))
        for maps, is_mismatch in zip(displacements_mm.astype(float), mismatches, strict=True)
    ]

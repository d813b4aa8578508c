"""Fixtures that replace the translator's statistics by known ones."""

import pytest
import torch

from raydent.networks.translator import Translator

_OUTCOME_ATTRIBUTES = (
    "outcome_noise_size",
    "sample_outcomes",
    "bound_outcomes",
    "find_domain_mismatches",
)


@pytest.fixture
def single_outcome(model, monkeypatch):
    """Make every translator of the class of `model` one without a range, as in older models."""
    for name in _OUTCOME_ATTRIBUTES:
        monkeypatch.setattr(type(model.pipeline.translator), name, getattr(Translator, name))


@pytest.fixture
def mismatched_rows(model, monkeypatch):
    """Make the bounds 0.5 and 1.5 times the median change, and a sample a log-normal multiple.

    Returns an empty set. The source check flags the batch rows that a test adds to it.
    """
    rows = set()

    def sample_outcomes(translator, latents, source, target, noise):
        return latents + (0.3 * noise).exp() * (translator(latents, source, target) - latents)

    def bound_outcomes(translator, latents, medians, source, target):
        factors = (1.5, 0.5) if source < target else (0.5, 1.5)
        return tuple(latents + factor * (medians - latents) for factor in factors)

    def find_domain_mismatches(translator, latents, source, target):
        return torch.tensor([row in rows for row in range(len(latents))])

    values = (1, sample_outcomes, bound_outcomes, find_domain_mismatches)
    for name, value in zip(_OUTCOME_ATTRIBUTES, values, strict=True):
        monkeypatch.setattr(type(model.pipeline.translator), name, value)
    return rows

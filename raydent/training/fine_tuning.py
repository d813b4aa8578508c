"""Start a training stage from pretrained weights, and check the settings that they allow."""

from collections.abc import Callable
from typing import Any

import torch

from raydent.errors import RaydentError
from raydent.model.factory import build_autoencoder, build_translator
from raydent.model.settings import ModelSettings
from raydent.training.loop import TrainingLoop

_SELECTORS = ("autoencoder", "translator")
# A metric's `min_improvement` allows for overfitting and for selecting the best of many
# validations. Pretrained weights are one candidate, fitted to other teeth, so they need less.
_PRETRAINED_MARGIN_FRACTION = 0.1


def start_from_pretrained(loop: TrainingLoop, load_weights: Callable[[], None]) -> str:
    """Validate the new `loop` before and after `load_weights`, and return a notice of the result.

    Training continues from the loaded weights. The untrained ones remain the best candidate
    unless the loaded weights, or later ones, have a lower validation loss by the metric's margin.
    """
    untrained_scores = loop.run_validation()
    untrained_states, loop.best_states = loop.best_states, {}
    load_weights()
    for ema_weight, weight in zip(loop.ema_weights, loop.weights, strict=False):
        ema_weight.copy_(weight.detach())
    results = []
    for name, score in loop.run_validation().items():
        margin = (
            _PRETRAINED_MARGIN_FRACTION * loop.objective.validation_metrics[name].min_improvement
        )
        is_better = score < untrained_scores[name] - margin
        loop.best_states[name] = (
            (score, loop.best_states[name][1]) if is_better else untrained_states[name]
        )
        results.append(
            f"{name} loss {score:.4g} pretrained, {untrained_scores[name]:.4g} untrained"
            + ("" if is_better else " (kept only if training improves it enough)")
        )
    return "; ".join(results) or "starting from the pretrained weights"


def dump_architecture(settings: ModelSettings) -> dict[str, Any]:
    """Return the overrides that select and configure the networks, without `training` blocks."""
    return {role: getattr(settings, role) for role in _SELECTORS} | {
        name: getattr(settings, name).model_dump(exclude={"training"})
        for name in (settings.autoencoder, settings.translator_block)
    }


def require_same_architecture(settings: ModelSettings, source: ModelSettings) -> None:
    """Raise `RaydentError`, naming each key in which `settings` cannot use the weights of `source`.

    A key may differ if it changes no parameter's shape, as `unet.solver_steps` does not.
    """
    conflicts = [
        (role, getattr(settings, role), getattr(source, role))
        for role in _SELECTORS
        if getattr(settings, role) != getattr(source, role)
    ]
    for name in () if conflicts else (source.autoencoder, source.translator_block):
        block = getattr(source, name)
        for key, value in getattr(settings, name):
            if key != "training" and value != getattr(block, key):
                changed = source.model_copy(update={name: block.model_copy(update={key: value})})
                if _list_parameter_shapes(changed) != _list_parameter_shapes(source):
                    conflicts.append((f"{name}.{key}", value, getattr(block, key)))
    if conflicts:
        causes = [f"{key} is {value}, but the model has {own}" for key, value, own in conflicts]
        raise RaydentError(
            f"--init-from: {'; '.join(causes)}; remove these settings, which the model determines"
        )


def _list_parameter_shapes(settings: ModelSettings) -> list[tuple[str, torch.Size]]:
    with torch.random.fork_rng(devices=[]):
        autoencoder = build_autoencoder(settings)
        networks = (autoencoder, build_translator(settings, 2, autoencoder.latent_size))
    return [
        (name, weight.shape) for network in networks for name, weight in network.named_parameters()
    ]

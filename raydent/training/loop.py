"""The training loop of every network. It uses a `DistributedContext`, and does not import Ray."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from raydent.errors import RaydentError
from raydent.networks.objective import (
    LossFunction,
    OptimizerUpdate,
    TrainingObjective,
    ValidationMetric,
)
from raydent.networks.settings import TrainingSettings
from raydent.networks.sharded_rng import CpuShardedRng, DeviceShardedRng, ShardedRng
from raydent.training.cuda_graph import GraphRunner
from raydent.training.muon import Muon
from raydent.training.process_group import DistributedContext
from raydent.training.synchronized_layers import find_synchronized_layers, synchronize_layers


class _LossModule(nn.Module):
    """DistributedDataParallel tracks a forward pass, so an update's loss becomes one."""

    def __init__(self, update: OptimizerUpdate) -> None:
        super().__init__()
        self.module, self.loss = update.module, update.loss_function

    def forward(self, rng: ShardedRng, progress: Tensor) -> Tensor:
        return self.loss(rng, progress)


class TrainingLoop:
    """Minimizes `objective`. Raises `RaydentError` if the batch size is below 2 per worker."""

    def __init__(
        self,
        objective: TrainingObjective,
        settings: TrainingSettings,
        seed: int,
        context: DistributedContext,
    ) -> None:
        if settings.batch < 2 * context.world_size:
            raise RaydentError(
                f"a batch of {settings.batch} is too small for {context.world_size} workers: "
                "training.batch must be at least 2 per worker"
            )
        self.objective, self.settings, self.seed, self.context = objective, settings, seed, context
        self.step = self.stale_validation_count = 0
        self.best_states: dict[str, tuple[float, dict[str, Tensor]]] = {}
        self.plateau_factor = 1.0
        self.weights = list(objective.module.parameters())
        self.ema_weights = [w.detach().clone() for w in self.weights] if settings.ema else []
        objective.module.train()
        self.synchronized_layers = find_synchronized_layers(objective.module, context)
        self.optimizers = [
            _create_optimizer(update.module, settings) for update in objective.updates
        ]
        self._schedulers = [
            LambdaLR(optimizer, lambda step: self._get_rate_factor(step))
            for optimizer in self.optimizers
        ]
        self._losses: list[LossFunction] = [
            context.wrap_module(_LossModule(update))
            if context.world_size > 1
            else update.loss_function
            for update in objective.updates
        ]
        self._progress = torch.zeros((), device=context.device)
        self._generator = _get_generator(self._progress.device)
        self._key: tuple[int, ...] = ()
        self._graphs = [self._create_graph_runner() for _ in objective.updates]

    @property
    def is_finished(self) -> bool:
        """Whether `settings.steps` is reached, or early stopping has triggered."""
        return (
            self.step >= self.settings.steps
            or 0 < self.settings.patience <= self.stale_validation_count
        )

    def run_step(self) -> dict[str, float]:
        """Run one step, and return the losses if it ends with a validation.

        Raises `RaydentError` if that finds a loss that is not finite.
        """
        if self.step == 0 and not self.best_states:
            self.run_validation()
        if not self.objective.module.training:
            self.objective.module.train()
        self._progress.fill_(self.step / self.settings.steps)
        for index, update in enumerate(self.objective.updates):
            optimizer = self.optimizers[index]
            (group,) = optimizer.param_groups
            for repeat in range(update.repeat_count):
                self._seed_generators(0, self.step, index, repeat)
                loss = self._update_gradients(index, group["params"])
                optimizer.step()
        self.step += 1
        if self.ema_weights:
            ema_decay = min(self.settings.ema, (1 + self.step) / (10 + self.step))
            torch._foreach_lerp_(
                self.ema_weights, [w.detach() for w in self.weights], 1 - ema_decay
            )
        losses = {}
        if self.step % self.settings.validate_every == 0 or self.is_finished:
            losses["loss"] = float(self.context.all_reduce_sum(loss.clone()))
            if not math.isfinite(losses["loss"]):
                raise RaydentError(
                    f"training diverged by step {self.step}; lower its learning_rate"
                )
            losses |= self.run_validation()
        for scheduler in self._schedulers:
            scheduler.step()
        return losses

    def run_validation(self) -> dict[str, float]:
        """Return each metric's value with the EMA weights, and record the best weights so far."""
        self.objective.module.eval()
        self._swap_ema_weights()
        scores = {
            name: self._evaluate_metric(metric)
            for name, metric in self.objective.validation_metrics.items()
        }
        self.stale_validation_count += bool(scores)
        for name, metric in self.objective.validation_metrics.items():
            if name not in self.best_states or scores[name] < self.best_states[name][0]:
                threshold = scores[name] - (metric.min_improvement if self.step == 0 else 0)
                self.best_states[name] = (threshold, copy.deepcopy(metric.module.state_dict()))
                self.stale_validation_count = 0
        self._swap_ema_weights()
        if self.stale_validation_count and self.stale_validation_count % 50 == 0:
            self.plateau_factor *= 0.85
        return scores

    def restore_best_weights(self) -> None:
        """End training: load the best validated weights, or else the EMA weights."""
        self._swap_ema_weights()
        for name, (_, weights) in self.best_states.items():
            self.objective.validation_metrics[name].module.load_state_dict(weights)
        self.objective.module.eval()

    def state_dict(self) -> dict[str, Any]:
        """Return everything that `load_state_dict` needs to resume exactly."""
        return {
            "module": self.objective.module.state_dict(),
            "optimisers": [optimizer.state_dict() for optimizer in self.optimizers],
            "schedulers": [scheduler.state_dict() for scheduler in self._schedulers],
            "average": self.ema_weights,
            "step": self.step,
            "validation": (self.stale_validation_count, self.plateau_factor, self.best_states),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.objective.module.load_state_dict(state["module"])
        for optimizer, saved_state in zip(self.optimizers, state["optimisers"], strict=True):
            optimizer.load_state_dict(saved_state)
        for scheduler, saved_state in zip(self._schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(saved_state)
        self.ema_weights = [weights.to(self.context.device) for weights in state["average"]]
        self.step = state["step"]
        self.stale_validation_count, self.plateau_factor, self.best_states = state["validation"]

    def _seed_generators(self, *counters: int) -> None:
        """Make the next draws and dropout masks a function of the seed and `counters` alone."""
        self._key = (self.seed, *counters)
        self._generator.manual_seed(hash(self._key) % 2**63)

    def _create_rng(self, batch_size: int) -> ShardedRng:
        if self.context.device.type == "cpu":
            return CpuShardedRng(self._key, batch_size, self.context.rank, self.context.world_size)
        return DeviceShardedRng(
            self._generator, batch_size, self.context.rank, self.context.world_size
        )

    def _create_graph_runner(self) -> GraphRunner[list[Tensor]] | None:
        if (
            self.context.device.type == "cuda"
            and self.objective.is_capturable
            and self.context.world_size == 1
        ):
            return GraphRunner(self.context.device)
        return None

    def _update_gradients(self, index: int, weights: list[Tensor]) -> Tensor:
        """Set each weight's `grad` over the global batch, and return this worker's loss term."""
        if self.context.world_size > 1:
            self.optimizers[index].zero_grad()
            loss = self._compute_loss(index)
            # DDP averages the gradients over the workers.
            (loss * self.context.world_size).backward(inputs=weights)
            return loss.detach()

        def compute_gradients() -> list[Tensor]:
            loss = self._compute_loss(index)
            return [*torch.autograd.grad(loss, weights, materialize_grads=True), loss.detach()]

        graph = self._graphs[index]
        *gradients, loss = graph.run_function(compute_gradients) if graph else compute_gradients()
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        return loss

    def _compute_loss(self, index: int) -> Tensor:
        """Return this worker's term of the mean loss over the global batch."""
        rng, device = self._create_rng(self.settings.batch), self.context.device
        with (
            torch.autocast(device.type, torch.bfloat16, self.settings.bf16 and _has_bf16(device)),
            synchronize_layers(
                self.synchronized_layers, self.context, self.settings.batch, self._generator
            ),
        ):
            return self._losses[index](rng, self._progress) * rng.shard_size / self.settings.batch

    @torch.no_grad()
    def _evaluate_metric(self, metric: ValidationMetric) -> float:
        """Use the same random samples on every call, so that scores differ only by the weights."""
        batch_size = max(metric.batch_size, self.context.world_size)
        losses, progress = [], torch.ones_like(self._progress)
        for batch_index in range(metric.batch_count):
            self._seed_generators(1, batch_index)
            rng = self._create_rng(batch_size)
            losses.append(metric.loss_function(rng, progress) * rng.shard_size)
        total = torch.stack(losses).sum()
        return float(self.context.all_reduce_sum(total)) / batch_size / metric.batch_count

    def _get_rate_factor(self, step: int) -> float:
        progress = step / max(self.settings.steps, 1)
        match self.settings.decay:
            case "cosine":
                return min(0.05 + progress / 0.03, (1 + math.cos(math.pi * progress)) / 2)
            case "halving":
                return 0.5 ** min(int(6 * progress), 2)
            case "plateau":
                return self.plateau_factor
        return 1.0

    def _swap_ema_weights(self) -> None:
        for weight, ema_weight in zip(self.weights, self.ema_weights, strict=False):
            weight.data, ema_weight.data = ema_weight.data, weight.data


def _get_generator(device: torch.device) -> torch.Generator:
    """On CUDA, the default generator: every torch version's graphs follow its seed."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.Generator(device)


def _create_optimizer(module: nn.Module, settings: TrainingSettings) -> torch.optim.Optimizer:
    options: dict[str, Any] = {
        "lr": settings.learning_rate,
        "betas": (settings.momentum, 0.999),
        "weight_decay": settings.weight_decay,
    }
    if settings.optimiser == "adamax":
        return torch.optim.Adamax(module.parameters(), **options)
    if settings.optimiser == "muon":
        return Muon(module.parameters(), **options)
    return torch.optim.AdamW(module.parameters(), fused=True, **options)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()

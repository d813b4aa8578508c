"""The encoder, the bridge and the decoder, as Serve deployments.

Every request identifies its model by digest, and a replica runs it only on that model. A
translation therefore cannot mix two versions, in whatever order the replicas are replaced.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch
from ray import serve
from torch import Tensor

from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray
from raydent.model.model import Model
from raydent.model.outcomes import TranslationPlan, bridge_outcomes, decode_outcomes
from raydent.networks.autoencoder import CrownBatch
from raydent.serving.grpc_binding import bind_grpc_to_node_address
from raydent.serving.model_snapshot import ModelSnapshot, fetch_snapshot
from raydent.serving.warmup import build_warmup_input
from raydent.teeth.crown import Crown

MAX_BATCH_SIZE = 16  # In teeth, not requests.
_MAX_CACHED_MODELS = 3

logger = logging.getLogger("ray.serve")

type Arrays = tuple[np.ndarray, ...]  # Each has one row per tooth.


@dataclass(frozen=True)
class InferenceRequest:
    """One call to a model deployment."""

    digest: str
    inputs: Arrays
    plan: TranslationPlan | None = None


def stack_crowns(crowns: Sequence[Crown]) -> tuple[FloatArray, ...]:
    """Return the radii, points and fine radii as float32, which halves the payload."""
    rows = [(crown.radii, crown.points, crown.fine_radii) for crown in crowns]
    return tuple(np.array(column, np.float32) for column in zip(*rows, strict=True))


def _build_crown_batch(model: Model, crown_tensors: Sequence[Tensor]) -> CrownBatch:
    """Add the tooth position of `model` to the result of `stack_crowns`."""
    radii, points, fine_radii = crown_tensors
    position_index = model.metadata.cohort.default_tooth.position_index
    positions = torch.full((len(radii),), position_index, device=radii.device)
    return CrownBatch(radii, points, fine_radii, positions)


def _count_teeth(batch: list[tuple[Model, InferenceRequest]]) -> int:
    return sum(len(request.inputs[0]) for _, request in batch)


class ModelDeployment(ABC):
    """Runs one network in batches, on cached models. `source` is the initial model URI."""

    def __init__(self, source: str) -> None:
        bind_grpc_to_node_address()
        # Ray also assigns GPUs that torch cannot use: on Apple silicon, or with a CPU build.
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"
        self._models: dict[str, Model] = {}
        self._source = source
        self._snapshots: dict[str, ModelSnapshot] = {}  # Same keys as `_models`: digests.
        self._current_digest = ""
        self._load_lock = asyncio.Lock()
        try:
            snapshot = fetch_snapshot(source)
            self._cache_model(snapshot, self._load_and_warm_up(snapshot))
        except RaydentError as error:
            logger.warning("Starting without a model; the ingress will send one. %s", error)

    async def run_inference(
        self, request: InferenceRequest, snapshot: ModelSnapshot | None = None
    ) -> Arrays | None:
        """Return the outputs of `compute_outputs` for the teeth of `request`.

        Returns None if the model `request.digest` is not cached: call again with its `snapshot`.
        """
        model = self._models.get(request.digest)
        if model is None:
            if snapshot is None:
                return None
            model = await self._ensure_model_loaded(snapshot)
        self._current_digest = request.digest
        result = await self._enqueue_request((model, request))
        if isinstance(result, Exception):
            raise result
        return result

    async def get_current_snapshot(self, source: str) -> ModelSnapshot | None:
        """Return the latest request's snapshot; None if there is none, or `source` differs.

        An ingress replica that starts while `source` is damaged serves this snapshot.
        """
        return self._snapshots.get(self._current_digest) if source == self._source else None

    async def ping(self) -> bool:
        """Return True, as a liveness probe."""
        return True

    @abstractmethod
    def compute_outputs(
        self, model: Model, plan: Any, *inputs: Tensor
    ) -> Sequence[Tensor | FloatArray]:
        """Run this deployment's network on `inputs`."""

    @abstractmethod
    def select_warmup_inputs(self, crowns: CrownBatch, latents: Tensor) -> Sequence[Tensor]:
        """Return the `inputs` with which `compute_outputs` is warmed up."""

    async def _ensure_model_loaded(self, snapshot: ModelSnapshot) -> Model:
        async with self._load_lock:
            if snapshot.digest not in self._models:
                self._cache_model(
                    snapshot, await asyncio.to_thread(self._load_and_warm_up, snapshot)
                )
            return self._models[snapshot.digest]

    def _cache_model(self, snapshot: ModelSnapshot, model: Model) -> None:
        self._models[snapshot.digest], self._snapshots[snapshot.digest] = model, snapshot
        if len(self._models) > _MAX_CACHED_MODELS:
            oldest_digest = next(iter(self._models))
            del self._models[oldest_digest], self._snapshots[oldest_digest]

    def _load_and_warm_up(self, snapshot: ModelSnapshot) -> Model:
        model = snapshot.load_model(self._device)
        crown, plan = build_warmup_input(model)
        latents = torch.zeros(1, model.pipeline.autoencoder.latent_size, device=self._device)
        self.compute_outputs(
            model, plan, *self.select_warmup_inputs(model.collate_crowns([crown]), latents)
        )
        return model

    # With no wait timeout, a batch holds the requests that arrived during the previous batch.
    @serve.batch(max_batch_size=MAX_BATCH_SIZE, batch_wait_timeout_s=0, batch_size_fn=_count_teeth)
    async def _enqueue_request(
        self, batch: list[tuple[Model, InferenceRequest]]
    ) -> list[Arrays | Exception]:
        return await asyncio.to_thread(self.run_batch, batch)

    def run_batch(
        self, batch: Sequence[tuple[Model, InferenceRequest]]
    ) -> list[Arrays | Exception]:
        """Return each request's output or exception, with one pass per model and plan."""
        models, requests = zip(*batch, strict=True)
        indices_by_group = defaultdict(list)
        for index, request in enumerate(requests):
            indices_by_group[request.digest, request.plan].append(index)
        results: dict[int, Arrays | Exception] = {}
        for indices in indices_by_group.values():
            group_results = self._run_group(
                models[indices[0]], [requests[index] for index in indices]
            )
            results.update(zip(indices, group_results, strict=True))
        return [results[index] for index in range(len(requests))]

    def _run_group(
        self, model: Model, requests: Sequence[InferenceRequest]
    ) -> Sequence[Arrays | Exception]:
        try:
            columns = zip(*(request.inputs for request in requests), strict=True)
            inputs = (
                torch.from_numpy(np.concatenate(column)).to(self._device) for column in columns
            )
            outputs = [
                torch.as_tensor(output).cpu().numpy()
                for output in self.compute_outputs(model, requests[0].plan, *inputs)
            ]
        except Exception as error:
            if len(requests) == 1:
                return [error]
            # Retry individually, so that one invalid request does not fail the others.
            return [self._run_group(model, [request])[0] for request in requests]
        starts = np.cumsum([len(request.inputs[0]) for request in requests[:-1]], dtype=int)
        return list(zip(*(np.split(output, starts) for output in outputs), strict=True))


class EncoderDeployment(ModelDeployment):
    """Maps (radii, points, fine radii) to latents."""

    def compute_outputs(self, model: Model, plan: None, *inputs: Tensor) -> Sequence[Tensor]:
        return [model.pipeline.encode_crowns(_build_crown_batch(model, inputs))]

    def select_warmup_inputs(self, crowns: CrownBatch, latents: Tensor) -> Sequence[Tensor]:
        return crowns[:3]


class BridgeDeployment(ModelDeployment):
    """Maps source latents and noise keys to the outcomes' latents and the source mismatches."""

    def compute_outputs(
        self, model: Model, plan: TranslationPlan, *inputs: Tensor
    ) -> Sequence[Tensor]:
        return bridge_outcomes(model.pipeline, plan, *inputs)

    def select_warmup_inputs(self, crowns: CrownBatch, latents: Tensor) -> Sequence[Tensor]:
        return [latents, torch.zeros(len(latents), dtype=torch.int64)]


class DecoderDeployment(ModelDeployment):
    """Maps the encoder's inputs and outputs, and the outcomes' latents, to displacements in mm."""

    def compute_outputs(self, model: Model, plan: None, *inputs: Tensor) -> Sequence[FloatArray]:
        *crown_tensors, source_latents, outcome_latents = inputs
        crowns = _build_crown_batch(model, crown_tensors)
        return [decode_outcomes(model.pipeline, crowns, source_latents, outcome_latents)]

    def select_warmup_inputs(self, crowns: CrownBatch, latents: Tensor) -> Sequence[Tensor]:
        return [*crowns[:3], latents, latents[:, None]]

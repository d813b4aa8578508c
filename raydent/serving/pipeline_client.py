"""The ingress's client for the three model deployments."""

import asyncio
from collections.abc import Sequence

import numpy as np
from ray.exceptions import RayActorError
from ray.serve.handle import DeploymentHandle

from raydent.model.model import AlignedScan
from raydent.model.outcomes import ToothOutcomes, TranslationPlan, split_outcomes
from raydent.serving.deployments import Arrays, InferenceRequest, stack_crowns
from raydent.serving.model_snapshot import ModelSnapshot

_MAX_ATTEMPTS = 5


class PipelineClient:
    """Calls the model deployments. `handles` are the encoder's, bridge's and decoder's."""

    def __init__(self, *handles: DeploymentHandle) -> None:
        self._clients = [_DeploymentClient(handle) for handle in handles]

    async def predict_outcomes(
        self, snapshot: ModelSnapshot, teeth: Sequence[AlignedScan], plan: TranslationPlan
    ) -> list[ToothOutcomes]:
        """Return what `Model.predict_outcomes` does, computed with the model `snapshot`."""
        encode, bridge, decode = self._clients
        crown_arrays = stack_crowns([tooth.crown for tooth in teeth])
        noise_keys = np.array([tooth.noise_key for tooth in teeth])
        (latents,) = await encode(snapshot, crown_arrays)
        outcome_latents, mismatches = await bridge(snapshot, (latents, noise_keys), plan)
        (displacements_mm,) = await decode(snapshot, (*crown_arrays, latents, outcome_latents))
        return split_outcomes(plan, displacements_mm, mismatches)

    async def get_current_snapshot(self, source: str) -> ModelSnapshot | None:
        """Call `ModelDeployment.get_current_snapshot` on one encoder replica."""
        return await self._clients[0].handle.get_current_snapshot.remote(source)

    async def ping_deployments(self) -> None:
        """Return once one replica of each model deployment has responded."""
        await asyncio.gather(*(client.handle.ping.remote() for client in self._clients))


class _DeploymentClient:
    def __init__(self, handle: DeploymentHandle) -> None:
        self.handle = handle
        # gRPC has lower latency, but its 4 MB message limit is too small for a model snapshot.
        self._grpc_handle = handle.options(method_name="run_inference", _by_reference=False)
        self._object_store_handle = handle.options(method_name="run_inference", _by_reference=True)

    async def __call__(
        self, snapshot: ModelSnapshot, inputs: Arrays, plan: TranslationPlan | None = None
    ) -> Arrays:
        request = InferenceRequest(snapshot.digest, inputs, plan)
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return await self._send_request(request, snapshot)
            except RayActorError:  # The replica died. Inference is stateless, so retry.
                await asyncio.sleep(0.2)
        return await self._send_request(request, snapshot)

    async def _send_request(self, request: InferenceRequest, snapshot: ModelSnapshot) -> Arrays:
        result = await self._grpc_handle.remote(request)
        return (
            await self._object_store_handle.remote(request, snapshot) if result is None else result
        )

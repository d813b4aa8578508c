"""The ingress deployment. It processes meshes, and sends only arrays to the model deployments."""

import asyncio
import contextvars
import logging
from dataclasses import dataclass

from fastapi import FastAPI, HTTPException, Request, Response
from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from raydent.errors import RaydentError, format_error_cause
from raydent.model.model import Model
from raydent.registry import resolve_model
from raydent.serving import preprocessing, responses, routes
from raydent.serving.admission_control import AdmissionController, build_overload_error
from raydent.serving.grpc_binding import bind_grpc_to_node_address
from raydent.serving.model_snapshot import ModelSnapshot, fetch_snapshot
from raydent.serving.pipeline_client import PipelineClient
from raydent.serving.settings import RequestLimits, ServeSettings
from raydent.serving.thread_pool import MonitoredThreadPool
from raydent.serving.upload import Upload, read_upload
from raydent.serving.warmup import build_warmup_upload, compile_mesh_kernels

logger = logging.getLogger("ray.serve")


@dataclass(frozen=True)
class LoadedModel:
    """A model and the snapshot that it was loaded from."""

    snapshot: ModelSnapshot
    model: Model


class Ingress:
    """Serves the HTTP routes. `handles` are the encoder's, the bridge's and the decoder's."""

    # Serve awaits the constructor, and routes no request to the replica until it returns.
    async def __init__(self, settings: ServeSettings, *handles: DeploymentHandle) -> None:  # type: ignore[misc]
        bind_grpc_to_node_address()
        self.settings = settings
        self.pipeline_client = PipelineClient(*handles)
        self._admission = AdmissionController(settings.limits)
        self._thread_pool = MonitoredThreadPool()
        self._update_error: str | None = None
        self.loaded_model = await self._load_initial_model()
        self._watch_task: asyncio.Task[None] | None = None
        if settings.watch_s:
            self._watch_task = asyncio.create_task(
                self._watch_model_source(), context=contextvars.Context()
            )

    def __serve_build_asgi_app__(self) -> FastAPI:
        return routes.build_fastapi_app(self)

    async def check_health(self) -> None:
        """Raise `RuntimeError` if a mesh task hangs, so that Serve replaces the replica.

        A thread cannot be canceled.
        """
        timeout_s = self.settings.limits.seconds
        if self._thread_pool.oldest_task_age_s > 2 * timeout_s:
            raise RuntimeError(f"a mesh task exceeded twice the time limit of {timeout_s:g} s")

    async def drain(self) -> None:
        """Stop watching the model, reject new translations, and wait for the admitted ones."""
        if self._watch_task:
            self._watch_task.cancel()
        await self._admission.close()

    async def get_update_error(self) -> str | None:
        """Return why the model at `settings.model` is not served; None if no update failed."""
        return self._update_error

    async def translate_request(self, request: Request, loaded_model: LoadedModel) -> Response:
        """Translate the upload in `request`. Raises `HTTPException` or `RaydentError`."""
        limits, timeout_s = self.settings.limits, self.settings.limits.seconds
        # Content-Length can reject an upload early, but only received bytes use capacity.
        self._admission.check_upload_size(int(request.headers.get("content-length", 0)))
        async with self._admission.acquire_slot() as slot:
            async with self._admission.receive_body(slot, request.stream()) as chunks:
                upload = await read_upload(request, chunks)
            try:
                return await asyncio.wait_for(
                    self._translate_upload(upload, loaded_model, limits), timeout_s
                )
            except TimeoutError:
                raise HTTPException(504, f"the translation took over {timeout_s:g} s") from None
            except BackPressureError:
                raise build_overload_error() from None
            except RayActorError, DeploymentUnavailableError:
                raise HTTPException(
                    503, "a model deployment is restarting", {"Retry-After": "5"}
                ) from None

    async def _translate_upload(
        self, upload: Upload, loaded_model: LoadedModel, limits: RequestLimits
    ) -> Response:
        snapshot, model = loaded_model.snapshot, loaded_model.model
        preprocessed = await self._thread_pool.run_task(
            preprocessing.preprocess_upload, model, upload, limits
        )
        outcomes = await self.pipeline_client.predict_outcomes(
            snapshot, preprocessed.segmented_scan.aligned_scans, preprocessed.plan
        )
        return await self._thread_pool.run_task(
            responses.build_translation_response,
            model,
            snapshot.version,
            preprocessed,
            outcomes,
        )

    async def _load_and_warm_up(self, snapshot: ModelSnapshot) -> LoadedModel:
        """Load `snapshot`, and translate one tooth with it through all model deployments."""
        loaded_model = LoadedModel(snapshot, await asyncio.to_thread(snapshot.load_model))
        upload = await asyncio.to_thread(build_warmup_upload, loaded_model.model)
        await self._translate_upload(upload, loaded_model, RequestLimits())
        await asyncio.to_thread(compile_mesh_kernels)
        return loaded_model

    async def _load_initial_model(self) -> LoadedModel:
        """Load `settings.model` or, if it is damaged, the model that the encoder last ran."""
        try:
            return await self._load_and_warm_up(
                await asyncio.to_thread(fetch_snapshot, self.settings.model)
            )
        except RaydentError as error:
            snapshot = await self.pipeline_client.get_current_snapshot(self.settings.model)
            if snapshot is None:
                raise
            self._record_update_error(snapshot, error)
            return await self._load_and_warm_up(snapshot)

    def _record_update_error(self, current_snapshot: ModelSnapshot, error: Exception) -> None:
        message = (
            f"Still serving model {current_snapshot.version}, because its replacement "
            f"cannot be loaded: {format_error_cause(error)}"
        )
        if message != self._update_error:
            logger.warning(message)
        self._update_error = message

    async def _switch_model(self, version: str) -> None:
        snapshot = await asyncio.to_thread(fetch_snapshot, self.settings.model)
        if snapshot.version == version:
            self.loaded_model = await self._load_and_warm_up(snapshot)
            logger.info("Now serving model %s", version)

    async def _watch_model_source(self) -> None:
        """Switch to each new model. In-flight requests finish on their original model."""
        previous_version = None
        while True:
            await asyncio.sleep(self.settings.watch_s)
            try:
                version = (await asyncio.to_thread(resolve_model, self.settings.model)).version
                # Require two equal polls: a directory that is being copied mixes two models.
                is_stable, previous_version = version == previous_version, version
                if is_stable and version != self.loaded_model.snapshot.version:
                    await self._switch_model(version)
                if version == self.loaded_model.snapshot.version:
                    self._update_error = None
            except Exception as error:
                self._record_update_error(self.loaded_model.snapshot, error)

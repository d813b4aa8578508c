"""The HTTP routes, and their OpenAPI description."""

import asyncio
import logging
import time
import traceback
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from raydent.errors import RaydentError, ScanError
from raydent.geometry.mesh_io import SCAN_SUFFIXES
from raydent.model.scan_segmentation import TeethRejectedError
from raydent.report.html_pages import render_page
from raydent.serving import openapi
from raydent.serving.authentication import ClientApiKey, authorize_request
from raydent.serving.metrics import RequestMetrics, scrape_cluster_metrics
from raydent.serving.protocol import VERSION_HEADER
from raydent.serving.responses import ModelInfoResponse, build_model_info
from raydent.serving.sample_scan import build_sample_file

if TYPE_CHECKING:
    from raydent.serving.ingress import Ingress

_HEALTH_TIMEOUT_S = 5
_PRIVACY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
logger = logging.getLogger("ray.serve")


def build_fastapi_app(ingress: Ingress) -> FastAPI:
    """Return the ASGI application of the replica `ingress`."""
    # FastAPI's own documentation pages would load their scripts from another site.
    app = FastAPI(title="raydent", version="1", docs_url=None, redoc_url=None)
    key_sha256 = ingress.settings.api_key_sha256
    request_metrics = RequestMetrics()
    upload_page_html = render_page(
        "upload.html", title="raydent", notices=[], scan_suffixes=SCAN_SUFFIXES
    )

    # Each `operation_id` is fixed, because generated clients name their methods after it.
    @app.post(
        "/translate", operation_id="translate_translate_post", **openapi.TRANSLATE_ROUTE_OPTIONS
    )
    async def translate_scan(request: Request, client_key: ClientApiKey) -> Response:
        """Age or de-age one tooth, or the selected teeth of a labelled jaw."""
        loaded_model, start_time = ingress.loaded_model, time.perf_counter()
        try:
            authorize_request(request, client_key, key_sha256)
            response = await ingress.translate_request(request, loaded_model)
        except Exception as error:
            response = _build_error_response(error)
        version = loaded_model.snapshot.version
        response.headers.update({VERSION_HEADER: version, **_PRIVACY_HEADERS})
        request_metrics.record_request(
            response.status_code, version, time.perf_counter() - start_time
        )
        return response

    @app.get("/model", operation_id="model_model_get", **openapi.AUTHENTICATED_ROUTE_OPTIONS)
    async def get_model_info(request: Request, client_key: ClientApiKey) -> ModelInfoResponse:
        """Describe the served model and the request limits."""
        authorize_request(request, client_key, key_sha256)
        loaded_model = ingress.loaded_model
        update_error = await ingress.get_update_error()
        return build_model_info(
            loaded_model.model, loaded_model.snapshot.version, ingress.settings.limits, update_error
        )

    @app.get(
        "/sample.ply",
        operation_id="sample_sample_ply_get",
        response_class=Response,
        **openapi.AUTHENTICATED_ROUTE_OPTIONS,
    )
    async def get_sample(
        request: Request,
        client_key: ClientApiKey,
        source: Annotated[str | None, Query(alias="from")] = None,
    ) -> Response:
        """A synthetic, typical tooth of the domain or age `from`: by default, a young one."""
        authorize_request(request, client_key, key_sha256)
        try:
            content = await asyncio.to_thread(build_sample_file, ingress.loaded_model.model, source)
        except RaydentError as error:
            return _build_error_response(error)
        return Response(content, media_type="application/octet-stream")

    @app.get(
        "/metrics",
        operation_id="metrics_metrics_get",
        response_class=Response,
        **openapi.AUTHENTICATED_ROUTE_OPTIONS,
    )
    async def get_metrics(request: Request, client_key: ClientApiKey) -> Response:
        """Return the metrics of all nodes in the Prometheus text format."""
        authorize_request(request, client_key, key_sha256)
        return Response(await scrape_cluster_metrics(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", operation_id="health_health_get")
    async def get_health() -> dict[str, str]:
        """Return 200 if all three model deployments respond, otherwise 503."""
        try:
            await asyncio.wait_for(ingress.pipeline_client.ping_deployments(), _HEALTH_TIMEOUT_S)
        except Exception:
            raise HTTPException(503, "a model deployment is not responding") from None
        # This route needs no key, so the error's text, which may contain a path, is in /model.
        update_status = {"model_update": "failed"} if await ingress.get_update_error() else {}
        return {
            "status": "ok",
            "model_version": ingress.loaded_model.snapshot.version,
            **update_status,
        }

    @app.get("/", include_in_schema=False)
    async def get_upload_page() -> HTMLResponse:
        return HTMLResponse(upload_page_html, headers={"X-Frame-Options": "DENY"})

    return app


def _build_error_response(error: Exception) -> Response:
    headers: Any = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, ScanError):
        status, message = 422, f"scan: {error}"
    elif isinstance(error, RaydentError):
        status, message = 400, str(error)
    elif isinstance(error, ClientDisconnect):
        status, message = 400, "the client disconnected during the upload"
    else:
        # Log the traceback without the message, which may quote the upload.
        traceback_text = "".join(traceback.format_tb(error.__traceback__))
        logger.error("%s in a translation:\n%s", type(error).__name__, traceback_text)
        status, message = 500, "internal error; the server log has the traceback"
    content: dict[str, object] = {"detail": message}
    if isinstance(error, TeethRejectedError) and any(
        r.is_source_mismatch for r in error.rejections
    ):
        content["source_mismatch"] = True
    return JSONResponse(content, status, headers)

"""The composed application. A Serve config names `build` as its `import_path`."""

from collections.abc import Mapping
from typing import Any

from ray import serve

from raydent.serving.authentication import get_api_key_hash
from raydent.serving.deployments import (
    MAX_BATCH_SIZE,
    BridgeDeployment,
    DecoderDeployment,
    EncoderDeployment,
)
from raydent.serving.ingress import Ingress
from raydent.serving.settings import ServeSettings

APP_NAME = "raydent"
MODEL_DEPLOYMENTS = {
    "Encoder": EncoderDeployment,
    "Bridge": BridgeDeployment,
    "Decoder": DecoderDeployment,
}
LOGGING_CONFIG = {"enable_access_log": False}
# Serve adds replicas when the mean number of ongoing requests per replica exceeds this.
_TARGET_ONGOING_REQUESTS = 4

# No handler blocks, so user code and Serve's routers can run on one event loop, without extra
# threads. Serve reads these variables when a replica's process starts.
_SINGLE_LOOP_ENV_VARS = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_FREEZE_GC_ON_STARTUP": "1",
}


def build(settings: ServeSettings) -> serve.Application:
    """Return the application for the `args` of a Serve config."""
    return compose_application(settings)


def compose_application(
    settings: ServeSettings,
    ingress_options: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
) -> serve.Application:
    """Bind the deployments, overriding the ingress's and each model deployment's Serve options."""
    key_hash = settings.api_key_sha256 or get_api_key_hash()
    settings = settings.model_copy(update={"api_key_sha256": key_hash})
    max_pending = settings.limits.pending
    default_options = _build_default_options(settings)
    ingress = serve.deployment(serve.ingress()(Ingress), **default_options).options(
        # Above `limits.pending`, the ingress rejects translations itself and still serves /health.
        # Serve's queue limit applies only when requests arrive faster than it can reject them.
        max_ongoing_requests=2 * max_pending + 8,
        max_queued_requests=2 * max_pending,
        backpressure_config={"status_code": 429, "retry_after_s": 1},
    )
    model_deployments = [
        serve.deployment(
            deployment_class, name=name, max_ongoing_requests=4 * MAX_BATCH_SIZE, **default_options
        )
        .options(**model_options or {})
        .bind(settings.model)
        for name, deployment_class in MODEL_DEPLOYMENTS.items()
    ]
    return ingress.options(**ingress_options or {}).bind(settings, *model_deployments)


def build_actor_options(**options: Any) -> dict[str, Any]:
    """Return `ray_actor_options`: the replicas' environment variables, plus `options`."""
    return {"runtime_env": {"env_vars": _SINGLE_LOOP_ENV_VARS}, **options}


def build_autoscaling_config(min_replicas: int, max_replicas: int) -> dict[str, float]:
    """Return a deployment's `autoscaling_config`."""
    return {
        "min_replicas": min_replicas,
        "max_replicas": max_replicas,
        "target_ongoing_requests": _TARGET_ONGOING_REQUESTS,
        "look_back_period_s": 15,
        "upscale_delay_s": 10,
        "downscale_delay_s": 300,
    }


def _build_default_options(settings: ServeSettings) -> dict[str, Any]:
    return {
        "ray_actor_options": build_actor_options(num_cpus=0.25),
        "autoscaling_config": build_autoscaling_config(1, 4),
        "max_surge_percent": 100,  # Start each new replica before stopping an old one.
        "graceful_shutdown_timeout_s": 2 * settings.limits.seconds,
        "graceful_shutdown_wait_loop_s": 0.5,
        "health_check_period_s": 2,
        "logging_config": LOGGING_CONFIG,
    }

"""The baseline of serving.py: a default Serve ingress that calls three no-op deployments."""

import sys
import time
from contextlib import suppress

import numpy as np

from raydent.distributed.ray_runtime import open_ray_session


def main(port: int) -> None:
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import Response

    # Serve's default `max_ongoing_requests` of 5 would limit the baseline's throughput.
    options = {
        "max_ongoing_requests": 64,
        "ray_actor_options": {"num_cpus": 0},
        "logging_config": {"enable_access_log": False},
    }

    @serve.deployment(**options)
    class NoOpDeployment:
        async def __call__(self, array: np.ndarray) -> np.ndarray:
            return array

    @serve.deployment(**options)
    class Ingress:
        def __init__(self, *handles: serve.handle.DeploymentHandle) -> None:
            self._handles = handles

        async def __call__(self, request: Request) -> Response:
            body = await request.body()
            array = np.zeros((64, 64), np.float32)  # Like raydent, forward only an array.
            for handle in self._handles:
                array = await handle.remote(array)
            return Response(body)

    serve.start(http_options={"port": port}, logging_config=options["logging_config"])
    serve.run(Ingress.bind(*(NoOpDeployment.options(name=name).bind() for name in "abc")))
    while True:
        time.sleep(3600)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), open_ray_session():
        main(int(sys.argv[-1]))

# From the repository's root: docker build --file serve/Dockerfile --tag raydent .
# See docs/deployment.md.
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt hatchling
COPY . .
RUN pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir /wheels .

FROM ${BASE_IMAGE}
COPY constraints.txt /opt/raydent/
COPY --from=build /wheels /opt/raydent/
RUN pip install --no-cache-dir --constraint /opt/raydent/constraints.txt /opt/raydent/raydent-*.whl
# `ray start` probes cloud metadata addresses unless this file is in the home directory.
RUN useradd --uid 1000 --user-group --create-home raydent \
    && echo '{}' > /home/raydent/ray_bootstrap_config.yaml

# USER is for a user ID without a passwd entry. With caches in /tmp, the root can be read-only.
ENV USER=raydent \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    XDG_CACHE_HOME=/tmp/cache
# Numeric, so that Kubernetes can verify `runAsNonRoot`.
USER 1000:1000
WORKDIR /home/raydent
EXPOSE 8000
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
# This host requires RAYDENT_API_KEY. KubeRay replaces the command with `ray start`.
CMD ["raydent", "serve", "/model", "--host", "0.0.0.0"]

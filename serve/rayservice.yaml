# For KubeRay 1.5.1 or later: set `image` and `model`, create the Secret, and
# kubectl apply --filename serve/rayservice.yaml. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raydent
spec:
  # Reachable only inside the Kubernetes cluster. The endpoint has no TLS of its own.
  serveService:
    metadata: {name: raydent}
    spec: {type: ClusterIP}

  # serve/config.yaml, except for the proxies, the host, the model and the node labels.
  serveConfigV2: |
    proxy_location: EveryNode
    # The pod's address. Requests to it need the key in RAYDENT_API_KEY.
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: raydent
        route_prefix: /
        import_path: raydent.serving.app:build
        args:
          # Or models:/NAME@ALIAS, with MLFLOW_TRACKING_URI in the Secret raydent-storage.
          model: s3://BUCKET/PREFIX
          limits: {megabytes: 128, vertices: 1000000, seconds: 60, pending: 32}
        runtime_env:
          env_vars:
            RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
            RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
            RAY_SERVE_FREEZE_GC_ON_STARTUP: "1"
        deployments:
          - name: Ingress
            ray_actor_options: {num_cpus: 1}
            autoscaling_config:
              min_replicas: 2
              max_replicas: 16
              target_ongoing_requests: 4
              look_back_period_s: 15
              upscale_delay_s: 10
              downscale_delay_s: 300
          - name: Encoder
            ray_actor_options: &model_resources {num_cpus: 0.25, num_gpus: 0}
            autoscaling_config: &model_scaling
              min_replicas: 1
              max_replicas: 4
              target_ongoing_requests: 4
              look_back_period_s: 15
              upscale_delay_s: 10
              downscale_delay_s: 300
          - name: Bridge
            ray_actor_options: *model_resources
            autoscaling_config: *model_scaling
          - name: Decoder
            ray_actor_options: *model_resources
            autoscaling_config: *model_scaling

  rayClusterConfig:
    rayVersion: "2.61.0"
    # KubeRay generates the token that Ray's dashboard and internal ports require.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      securityContext: &container_security
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts: &volume_mounts
        - {name: tmp, mountPath: /tmp}

    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # Replicas run on the workers.
      template:
        spec:
          securityContext: &pod_security
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes: &volumes
            - {name: tmp, emptyDir: {}}
          containers:
            - name: ray-head
              image: &image raydent:latest  # Built from serve/Dockerfile, in your registry.
              securityContext: *container_security
              volumeMounts: *volume_mounts
              # Every pod has the key, because Serve may build the application on any node.
              env: &environment
                - name: RAYDENT_API_KEY
                  valueFrom:
                    secretKeyRef: {name: raydent-api-key, key: api-key}
              envFrom: &storage_credentials
                - secretRef: {name: raydent-storage, optional: true}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              # Not /api/healthz, which fails whenever a busy GCS takes over 0.1 s to respond.
              livenessProbe: &node_probe
                httpGet: {path: /api/local_raylet_healthz, port: 52365}
                initialDelaySeconds: 30
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 24
              # The raylet and the GCS. KubeRay deploys Serve once the head is ready.
              readinessProbe:
                httpGet: {path: /api/healthz, port: 52365}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 10

    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 1
        maxReplicas: 6  # 19 CPUs for every `max_replicas`, and room for replacements.
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod_security
            volumes: *volumes
            automountServiceAccountToken: false
            containers:
              - name: ray-worker
                image: *image
                securityContext: *container_security
                volumeMounts: *volume_mounts
                env: *environment
                envFrom: *storage_credentials
                ports:
                  - {name: serve, containerPort: 8000}
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
                livenessProbe: *node_probe
                # Serve's proxy, which runs only on a worker that has a replica.
                readinessProbe:
                  httpGet: {path: /-/healthz, port: 8000}
                  periodSeconds: 5
                  timeoutSeconds: 5
                  failureThreshold: 1

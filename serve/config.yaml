# On the cluster's head: serve deploy serve/config.yaml. See docs/serving.md.
proxy_location: HeadOnly
http_options:
  # Never leave this out: Serve would then listen on every interface. Any other host needs
  # api_key_sha256 below, or every request from another machine is rejected.
  host: 127.0.0.1
  port: 8000
logging_config: {enable_access_log: false}

applications:
  - name: raydent
    route_prefix: /
    import_path: raydent.serving.app:build
    args:
      # Or s3://bucket/prefix, or a directory that all nodes mount. Moving the alias rolls it out.
      model: models:/raydent@champion
      # api_key_sha256: what `printf %s "$RAYDENT_API_KEY" | sha256sum` prints
      limits: {megabytes: 128, vertices: 1000000, seconds: 60, pending: 32}
    runtime_env:
      env_vars:
        # MLFLOW_TRACKING_URI: http://HOST:5000, unless the nodes have it set
        # These reduce the latency of each call between deployments. See raydent/serving/app.py.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_FREEZE_GC_ON_STARTUP: "1"
    deployments:
      # Parses, registers and serializes the meshes, which is most of the work. It needs no GPU.
      - name: Ingress
        ray_actor_options: &placement
          num_cpus: 1
          # Replicas use a worker only when the head has no resources for them, so an idle endpoint
          # keeps no worker running. `head` is the head_node_type of cluster.yaml.
          label_selector: {ray.io/node-group: head}
          fallback_strategy: [{label_selector: {}}]
        autoscaling_config: &scaling
          min_replicas: 2
          max_replicas: 16
          target_ongoing_requests: 4
          look_back_period_s: 15
          upscale_delay_s: 10
          downscale_delay_s: 300
      - &model_deployment
        name: Encoder
        # With num_gpus: 0.15, all three and their replacements fit on one GPU, which stays rented.
        ray_actor_options: {<<: *placement, num_cpus: 0.25, num_gpus: 0}
        autoscaling_config:
          <<: *scaling
          min_replicas: 1
          max_replicas: 4
      - {<<: *model_deployment, name: Bridge}
      - {<<: *model_deployment, name: Decoder}

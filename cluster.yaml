# A Ray cluster on AWS: a CPU head, and GPU workers that exist only while there is demand.
# It needs the stack in cluster/aws.yaml and a wheel in dist/. See docs/cluster.md.
cluster_name: raydent
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # A stopped instance's disk retains patient data and is billed.
  security_group: {GroupName: raydent} # From the stack. Ray's default allows SSH from anywhere.

auth:
  ssh_user: ubuntu

docker:
  container_name: raydent
  head_image: rayproject/ray:2.61.0-py314-cpu
  # The workers' image. With only `worker_image`, the autoscaler raises KeyError for each new worker.
  image: rayproject/ray:2.61.0-py314-cu130
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    - --env MLFLOW_DISABLE_TELEMETRY=true
    - --env MLFLOW_MODEL_CATALOG_URI=
    - --env MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    - --env MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    - --env AWS_DEFAULT_REGION=us-west-2

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config: &node_config
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: raydent-head}
      ImageId: resolve:ssm:/raydent/image # Pinned when the stack is deployed.
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  # After a refused launch, the autoscaler requests the same node type again and never another. So
  # the first worker is on-demand, and training continues with it while spot capacity is unavailable.
  gpu_on_demand:
    priority: 1
    min_workers: 0
    max_workers: 1 # With 4, no worker is a spot instance.
    resources: {CPU: 8, GPU: 1}
    node_config: &gpu_node_config
      <<: *node_config
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: raydent-worker}
  gpu_spot:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *gpu_node_config
      InstanceMarketOptions: {MarketType: spot}

# Named paths, never the whole checkout, which may contain scans.
file_mounts:
  ~/dist: dist
  ~/constraints.txt: constraints.txt
  ~/cluster: cluster
  ~/sweeps: sweeps
  ~/serve: serve

# These run on the host. With an older driver, torch's CUDA 13 build would find no GPU.
initialization_commands:
  - >-
    nvidia-smi --query-gpu=driver_version --format=csv,noheader | awk '/^[0-9]/ && int($1) < 580
    {print "NVIDIA driver " $1 " is older than 580: redeploy cluster/aws.yaml"; exit 1}'

# Empty, because a worker would run these twice: `ray up` and the autoscaler each prepend them.
setup_commands: []

worker_setup_commands:
  - &install_dependencies
    pip install --constraint ~/constraints.txt $(ls -t ~/dist/raydent-*.whl | head -1)
  # pip skips a rebuilt wheel that has the installed version number.
  - &reinstall_raydent pip install --force-reinstall --no-deps $(ls -t ~/dist/raydent-*.whl | head -1)
  # raydent accepts pytorch3d's Meshes and Pointclouds, which need no compiler. Without the variable,
  # every new node also compiles pytorch3d's operators.
  - &install_pytorch3d >-
    pip show -q pytorch3d || PYTORCH3D_NO_EXTENSION=1 pip install --no-build-isolation
    git+https://github.com/facebookresearch/pytorch3d.git@v0.7.9

head_setup_commands:
  - *install_dependencies
  - *reinstall_raydent
  - *install_pytorch3d
  # `ray attach`, `ray exec` and the start commands source ~/.bashrc, and jobs inherit from Ray.
  - >-
    grep -q RAYDENT_BUCKET ~/.bashrc || { bucket=$(python -c "import boto3;
    print(boto3.client('ssm').get_parameter(Name='/raydent/bucket')['Parameter']['Value'])")
    && echo "export RAYDENT_BUCKET=$bucket" >> ~/.bashrc; }

head_start_ray_commands:
  - ray stop
  # `ray up` overrides RAY_USAGE_STATS_ENABLED with the setting of the machine that runs it.
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
  - setsid --fork nohup python ~/cluster/mlflow_server.py "$RAYDENT_BUCKET/mlflow" >> ~/mlflow.log 2>&1; sleep 1

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076

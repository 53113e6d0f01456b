# For Ray's launcher on AWS: an on-demand CPU head, and spot GPU workers that come and go with the work.
# Replace each FILL_IN, then see docs/cluster.md.
cluster_name: viac
max_workers: 4 # You pay for at most this many GPUs at a time.
upscaling_speed: 4.0
idle_timeout_minutes: 5
auth_mode: token # `ray up` sends your ~/.ray/auth_token to the nodes, and makes one if you have none.

provider:
  type: aws
  region: us-east-1 # Use your bucket's region.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: FILL_IN # Build docker/Dockerfile, and push it to where the nodes can pull it.
  container_name: viac
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-east-1 # Use the same region here.
  # Without a server, MLflow's database is a file on the head, which `viac sync` can remake anywhere.
  # head_run_options: [--env MLFLOW_TRACKING_URI=https://mlflow.example.org]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the sweep's driver, and no trial.
    node_config:
      InstanceType: m6i.xlarge
      # Use an Ubuntu image of this region with Docker, NVIDIA's container toolkit and a driver for torch's CUDA.
      ImageId: &machine-image FILL_IN
      IamInstanceProfile:
        Name: FILL_IN # It may use EC2 and the bucket, and pass the workers' role (iam:PassRole).
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    # A GPU needs many cores: one trains the pack, and the others simulate its environments.
    resources: {CPU: 32, GPU: 1, memory: 115000000000}
    node_config:
      InstanceType: g6.8xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *machine-image
      IamInstanceProfile:
        Name: FILL_IN # It may list, read, write and delete in the bucket. Ray gives workers no role itself.
      BlockDeviceMappings: *disk

# The image has everything. These replace the launcher's defaults, which would install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# Nothing stops a running Ray here, so a second `ray up` needs --no-restart, and never ends a sweep.
head_start_ray_commands:
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --object-store-memory=1000000000
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --object-store-memory=1000000000

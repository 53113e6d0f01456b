# A Ray head, workers, and MLflow on PostgreSQL, on one machine. docs/cluster.md says how to use it.
name: viac

x-viac: &viac
  image: viac-ray:cpu
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      TORCH_BACKEND: cpu
      USER_ID: ${USER_ID:-1000}
  init: true
  restart: unless-stopped

x-ray-node: &ray-node
  <<: *viac
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}
    VIAC_STORAGE: ${VIAC_STORAGE:?set it to the absolute path of a folder that exists}
    MLFLOW_TRACKING_URI: http://mlflow:5000
  volumes:
    # It has the same path inside and out, so that `viac` on the host sees the same sweeps.
    - type: bind
      source: ${VIAC_STORAGE:?set it to the absolute path of a folder that exists}
      target: ${VIAC_STORAGE:?set it to the absolute path of a folder that exists}
      bind: {create_host_path: false}
  shm_size: 1g

x-patience: &patience
  interval: 15s
  timeout: 15s
  start_period: 60s

services:
  postgres:
    image: postgres:15.14-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_DB: mlflow
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    networks: [database]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *patience
      # It asks over TCP, as the server that sets up a new database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]

  mlflow:
    <<: *viac
    command:
      - mlflow
      - server
      - --host=0.0.0.0 # These are the container's networks. The host publishes it on loopback alone.
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg2:///mlflow
      - --artifacts-destination=/home/viac/artifacts
      # List each name that a client uses, with its port. Any other gets 403.
      - --allowed-hosts=mlflow:5000,localhost:${MLFLOW_PORT:-5000},127.0.0.1:${MLFLOW_PORT:-5000}
    environment:
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string} # `ps` would show it in the URI.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    networks: [default, database]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    volumes: [artifacts:/home/viac/artifacts]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      # It makes a real call, since /health passes even when the database is gone, or the name is refused.
      test:
        - CMD
        - python
        - -c
        - import sys, urllib.request; urllib.request.urlopen(sys.argv[1])
        - http://mlflow:5000/api/2.0/mlflow/experiments/search?max_results=1

  head:
    <<: *ray-node
    command:
      - ray
      - start
      - --block
      - --head
      - --port=6379
      - --num-cpus=0 # It runs the sweep's driver, and no trial.
      - --dashboard-host=0.0.0.0 # The host publishes it on loopback alone.
      - --object-store-memory=200000000
    ports: ["127.0.0.1:${RAY_PORT:-8265}:8265"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, ray, health-check, --address=127.0.0.1:6379]

  worker:
    <<: *ray-node
    command:
      - ray
      - start
      - --block
      - --address=head:6379
      - --num-cpus=${WORKER_CPUS:-2}
      - --object-store-memory=200000000
    deploy:
      replicas: ${WORKERS:-2}
      resources:
        limits:
          memory: ${WORKER_MEMORY:-8g} # Ray reads it, and trials are packed to fit.
    depends_on:
      head: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, pgrep, --exact, raylet]

networks:
  database: {internal: true}

volumes:
  postgres:
  artifacts:

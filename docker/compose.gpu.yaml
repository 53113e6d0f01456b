# Laid over compose.yaml: the CUDA image, and one worker that has all of this machine's GPUs.
x-cuda: &cuda
  image: viac-ray:cuda
  build:
    args:
      TORCH_BACKEND: ${TORCH_BACKEND:-}

services:
  mlflow: *cuda
  head: *cuda
  worker:
    <<: *cuda
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

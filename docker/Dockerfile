# From the repository's root:
#   docker build -f docker/Dockerfile -t viac-ray .                                 # CUDA
#   docker build -f docker/Dockerfile -t viac-ray --build-arg TORCH_BACKEND=cpu .   # CPU, much smaller
# torch's wheels bring their own CUDA libraries, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.11.14-slim-bookworm

# Ray's launcher needs these. Debian withdraws superseded versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync \
    && rm -rf /var/lib/apt/lists/*

# There is no virtual environment, since the launcher's login shells reset PATH.
ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /opt/viac-ray
COPY pyproject.toml constraints.txt README.md ./
# Leave it empty for torch's default CUDA build, or pass cpu, or another CUDA such as cu126.
ARG TORCH_BACKEND=""
RUN pip install --no-cache-dir uv==0.14.0 \
    && uv pip install ${TORCH_BACKEND:+"--torch-backend=$TORCH_BACKEND"} \
        --constraints constraints.txt --requirements pyproject.toml --extra postgres

COPY tune_configs tune_configs
COPY viac_ray viac_ray
RUN uv pip install --no-deps .

# This user owns the mounted storage, and may be root. The launcher's machines log in as 1000.
ARG USER_ID=1000
# Without a cluster config in its HOME, a Ray head asks cloud metadata addresses where it is.
RUN useradd --create-home --no-log-init --non-unique --uid "$USER_ID" viac \
    && mkdir /home/viac/artifacts \
    && echo '{}' > /home/viac/ray_bootstrap_config.yaml \
    && chown -R viac: /home/viac
USER $USER_ID
WORKDIR /home/viac
ENV HOME=/home/viac \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    MLFLOW_DISABLE_TELEMETRY=true
CMD ["viac", "--help"]

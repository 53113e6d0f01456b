#!/usr/bin/env bash
# Runs a sweep on Slurm. Before each time limit it checkpoints and requeues itself, until the sweep is done.
# With viac-ray's environment activated, and from a folder that all nodes share:
#
#   sbatch [--nodes=4 --partition=... --gpus-per-node=1] deploy/slurm.sbatch FILE [key=value ...]
#
#SBATCH --job-name=viac
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
#SBATCH --output=viac-%j.log
set -euo pipefail

readonly EXIT_STOPPED=75
readonly STORE_BYTES=100000000 # Ray's object store: trials send only small results.
readonly RESERVED_MEGABYTES=2500 # Kept back for Ray, the driver and MLflow's publisher.

fail() {
    echo "viac: $1" >&2
    exit 2
}
(($#)) || fail "Name a sweep: sbatch deploy/slurm.sbatch FILE [key=value ...]"
command -v viac >/dev/null || fail "viac is not on PATH. Activate its environment before sbatch."
# Ray would count the whole machine's memory, not the job's.
((${SLURM_MEM_PER_NODE:-0} > RESERVED_MEGABYTES)) || fail "Pass sbatch a --mem of several GB, such as --mem=64G."

time_is_up=false
sweep=""
trap 'time_is_up=true; [[ -z $sweep ]] || kill -TERM "$sweep" || true' USR1
scratch=$(mktemp -d /tmp/viac-XXXXXX) # Short, as Ray puts sockets in it.
# shellcheck disable=SC2046 # One word for each process.
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# Other users share the network and the machines, so each job has a token and ports of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
head_ip=${VIAC_HEAD_IP:-$(python -c 'import socket; print(socket.gethostbyname(socket.gethostname()))')}
[[ $head_ip != 127.* || $SLURM_JOB_NUM_NODES == 1 ]] ||
    fail "This node's name resolves to $head_ip, which other nodes cannot reach. Set VIAC_HEAD_IP in this script."
port=$(python -c 'import socket, sys; print(socket.create_server((sys.argv[1], 0)).getsockname()[1])' "$head_ip")
export RAY_ADDRESS=$head_ip:$port
node=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}"
    --memory=$(((SLURM_MEM_PER_NODE - RESERVED_MEGABYTES) * 1024 * 1024)) --object-store-memory="$STORE_BYTES"
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

# A head asks cloud metadata addresses where it is, unless its HOME has a cluster config. Trials get yours back.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())') HOME=$scratch "${node[@]}" --head \
    --node-ip-address="$head_ip" --port="$port" --temp-dir="$scratch" --include-dashboard=false >/dev/null &
own_home=$(python -c 'import json, os; print(json.dumps({"runtime_env": {"env_vars": {"HOME": os.environ["HOME"]}}}))')

if ((others = SLURM_JOB_NUM_NODES - 1)); then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --no-kill --kill-on-bad-exit=0 --wait=0 "${node[@]}" --address="$RAY_ADDRESS" >/dev/null &
fi
# Packs are sized for the nodes that are there, so wait for all of them.
python -m viac_ray.cluster.wait_for_nodes "$SLURM_JOB_NUM_NODES"

code=$EXIT_STOPPED
if ! $time_is_up; then
    RAY_JOB_CONFIG_JSON_ENV_VAR=$own_home viac sweep "$@" &
    sweep=$!
    # A signal ends `wait` early, while the sweep is still checkpointing.
    while kill -0 "$sweep" 2>/dev/null; do wait "$sweep" || true; done
    wait "$sweep" && code=0 || code=$?
fi

# Above 128, it was signalled before it had begun to train. After `viac stop`, the job simply ends.
if $time_is_up && ((code == EXIT_STOPPED || code > 128)); then
    echo "viac: Near the time limit, so job $SLURM_JOB_ID is requeued."
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"

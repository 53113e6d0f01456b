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

if ! command -v viac >/dev/null; then
    echo "viac: viac is not on PATH. Activate its environment before sbatch." >&2
    exit 2
fi
# If other nodes cannot reach this one by its name, export its address here as VIAC_HEAD_IP.
exec python -P -m viac_ray.cluster.slurm "$@"

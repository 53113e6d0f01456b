#!/usr/bin/env bash
# The GPU tests, then the GPU benchmarks. Name stages to run only those; each should take under ten minutes.
# Set VIAC_TRACES for the reference traces. `curves` trains for CURVE_SECONDS, and writes hopper.csv in RESULTS.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
viac=("$python" -c 'from viac_ray.cli.main import main; main()')

tests() {
  "$python" -m pytest -q -rs -n 4 -m gpu tests/agents tests/rllib tests/test_reference_traces.py \
    tests/reliability/test_on_a_gpu.py
}

curves() {
  timeout --foreground --preserve-status "${CURVE_SECONDS:-480}" "${viac[@]}" sweep benchmarks/hopper.yaml ||
    (($? == 75)) || return
  "${viac[@]}" export hopper --out "${RESULTS:-viac_runs}/hopper.csv"
}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU.")'
(($#)) || set -- tests grid_td3 grid_sac alone untuned curves
failed=0  # A failure must not cost the stages after it their time on the GPU.
for stage in "$@"; do
  case $stage in
    tests) tests || failed=1 ;;
    curves) curves || failed=1 ;;
    *) "$python" benchmarks/gpu.py "$stage" || failed=1 ;;
  esac
done
exit "$failed"

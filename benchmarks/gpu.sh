#!/usr/bin/env bash
# The GPU tests, then the GPU benchmarks. Name stages to run only those: tests grid alone untuned.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU.")'
(($#)) || set -- tests grid alone untuned
failed=0  # A failure must not cost the stages after it their time on the GPU.
for stage in "$@"; do
  if [[ $stage == tests ]]; then
    "$python" -m pytest -q -n 4 -m gpu tests/agents tests/rllib tests/test_reference_traces.py || failed=1
  else
    "$python" benchmarks/gpu.py "$stage" || failed=1
  fi
done
exit "$failed"

#!/usr/bin/env bash
# The GPU tests, then the GPU benchmarks. Name stages to run only those: tests grid alone untuned.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no GPU.")'
(($#)) || set -- tests grid alone untuned
for stage in "$@"; do
  if [[ $stage == tests ]]; then
    "$python" -m pytest -q -n 4 -m gpu tests/agents tests/test_reference_traces.py
  else
    "$python" benchmarks/gpu.py "$stage"
  fi
done

# The first of these on PATH that works. Override it with `make PYTHON=/path/to/python`.
PYTHON ?= $(shell for p in python3.11 python3.12 python3; do $$p -c '' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
PLAIN := --numprocesses 2 --dist worksteal --ignore tests/cluster --ignore tests/browser

.PHONY: install demo test-fast test test-slow test-cluster test-browser test-gpu lint bench-cpu bench-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/viac sweep tune_configs/quickstart.yaml

test-fast: install
	$(BIN)/pytest $(PLAIN) -m 'not slow and not whole'

test: install
	$(BIN)/pytest $(PLAIN) -m 'not slow'

test-slow: install
	$(BIN)/pytest $(PLAIN) -m slow

test-browser: install
	$(BIN)/pytest tests/browser

test-cluster: install
	$(BIN)/pytest tests/cluster

test-gpu: install
	$(BIN)/pytest -m gpu --ignore tests/cluster --ignore tests/browser

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-cpu: install
	$(BIN)/python benchmarks/cpu.py
	$(BIN)/python benchmarks/simulators.py

bench-gpu: install
	PYTHON=$(BIN)/python benchmarks/gpu.sh

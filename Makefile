# Every target installs what it needs into .venv. Only Python 3.11 or later is required.

PYTHON ?= python3
CONFIG ?= ppo_cartpole
OUTPUT_DIR ?= runs/$(CONFIG)
BIN := .venv/bin
IN_PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal
# The accelerator's targets take any environment that has JAX for it, as in DEVICE_PYTHON=python3.
DEVICE_PYTHON ?= $(BIN)/python
DEVICE_INSTALL := $(if $(filter $(BIN)/python,$(DEVICE_PYTHON)),.venv/installed-dev)

.PHONY: train test test-integration test-slow test-accelerator bench-accelerator lint

train: .venv/installed
	$(BIN)/trax-rl train --config_file="$(CONFIG)" --output_dir="$(OUTPUT_DIR)"

test: .venv/installed-dev
	$(BIN)/pytest $(IN_PARALLEL)

test-integration: .venv/installed-dev
	$(BIN)/pytest $(IN_PARALLEL) -m 'integration and not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-accelerator: $(DEVICE_INSTALL)
	$(DEVICE_PYTHON) -c 'import jax; print("Testing on", jax.devices())'
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(DEVICE_PYTHON) -m pytest $(IN_PARALLEL) -m accelerator tests/accelerator

bench-accelerator: $(DEVICE_INSTALL)
	$(DEVICE_PYTHON) -m benchmarks.speed --suite=gpu --n_rounds=1 $(BENCH_FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.py | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: setup.py | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	$(BIN)/pip install --no-deps gymnax  # It would hold Gymnasium back. The extra has what it needs.
	touch $@ .venv/installed

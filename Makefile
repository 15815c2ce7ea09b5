# Every target installs what it needs into .venv. Only Python 3.11 or later is required.

PYTHON ?= python3
VENV ?= .venv
CONFIG ?= ppo_cartpole
OUTPUT_DIR ?= runs/$(CONFIG)
BIN := $(VENV)/bin
# Or each process that a test starts would compile every module again.
unexport PYTHONDONTWRITEBYTECODE
IN_PARALLEL := --numprocesses=auto --maxprocesses=8 --dist=worksteal
# The accelerator's targets take any environment that has JAX for it, as in DEVICE_PYTHON=python3.
DEVICE_PYTHON ?= $(BIN)/python
DEVICE_INSTALL := $(if $(filter $(BIN)/python,$(DEVICE_PYTHON)),$(VENV)/installed-dev)

.PHONY: train install-dev test test-integration test-both test-slow test-accelerator bench-accelerator lint docs

train: $(VENV)/installed
	$(BIN)/trax-rl train --config_file="$(CONFIG)" --output_dir="$(OUTPUT_DIR)"

install-dev: $(VENV)/installed-dev

test: $(VENV)/installed-dev
	$(BIN)/pytest $(IN_PARALLEL)

test-integration: $(VENV)/installed-dev
	$(BIN)/pytest $(IN_PARALLEL) -m 'integration and not slow'

# As one run, in which the two share their compiled programs.
test-both: $(VENV)/installed-dev
	$(BIN)/pytest $(IN_PARALLEL) -m 'not (slow or accelerator or trax)'

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -m slow

test-accelerator: $(DEVICE_INSTALL)
	$(DEVICE_PYTHON) -c 'import jax; print("Testing on", jax.devices())'
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(DEVICE_PYTHON) -m pytest $(IN_PARALLEL) -m accelerator tests/accelerator

bench-accelerator: $(DEVICE_INSTALL)
	$(DEVICE_PYTHON) -m benchmarks.speed --suite=gpu --n_rounds=1 $(BENCH_FLAGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.py | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

# Gymnax would hold JAX and Gymnasium back, so the extra has what it needs. Python compiles the
# modules that are imported, which are few of them.
$(VENV)/installed-dev: setup.py | $(BIN)/pip
	$(BIN)/pip install --no-compile --editable '.[dev]' $(ALSO_INSTALL)
	$(BIN)/pip install --no-compile --no-deps gymnax
	touch $@ $(VENV)/installed

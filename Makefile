# Every target installs what it needs into .venv. Only Python 3.11 or later is required.

PYTHON ?= python3
CONFIG ?= ppo_cartpole
OUTPUT_DIR ?= runs/$(CONFIG)
BIN := .venv/bin

.PHONY: train test test-slow lint

train: .venv/installed
	$(BIN)/trax-rl train --config_file="$(CONFIG)" --output_dir="$(OUTPUT_DIR)"

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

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

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench docs

demo: .venv/installed
	$(BIN)/python -m harness run demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

bench: .venv/installed
	$(BIN)/python -m pytest -q benchmarks --benchmark-quiet

docs: .venv/installed
	$(BIN)/python docs/tables.py
	$(BIN)/python docs/reference.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

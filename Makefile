PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu docs

demo: .venv/installed
	$(BIN)/python -m harness run demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

bench: .venv/installed
	$(BIN)/python -m pytest -q benchmarks --benchmark-quiet

# Where torch is installed already and there is no network: make gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/installed)
	$(GPU_PYTHON) -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)'
	OMP_NUM_THREADS=2 $(GPU_PYTHON) -m pytest -q --numprocesses auto --maxprocesses 6 tests/test_devices.py
	$(GPU_PYTHON) -m benchmarks.networks --device cuda --images 16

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

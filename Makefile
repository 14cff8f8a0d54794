PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint docs bench check-gpu check-floors

demo: .venv/installed
	$(BIN)/diffopt compare quickstart

test: .venv/test-tools
	$(PYTEST)

test-slow: .venv/test-tools
	$(INSTALL) --editable '.[cluster,onnx,triton]'
	$(PYTEST) -m slow

lint: .venv/installed
	$(INSTALL) --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy diffopt tasks

docs: .venv/test-tools
	$(INSTALL) --editable '.[docs]'
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest -m commands tests/test_docs.py
	PATH=$(abspath $(BIN)):$$PATH jupyter execute notebooks/*.ipynb

bench: .venv/test-tools
	$(INSTALL) --editable '.[bench]'
	# torchsort compiles against the installed torch, and would try CUDA if it found nvcc.
	PATH=/usr/bin:/bin $(INSTALL) --no-build-isolation torchsort
	$(BIN)/python -m pytest --quiet benchmarks/test_migrating.py
	$(BIN)/python -m benchmarks $(ARGS)

check-gpu: .venv/test-tools
	$(BIN)/python -m benchmarks.check_gpu $(ARGS)

check-floors:
	.ci/check-floors $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/test-tools: .venv/installed
	$(INSTALL) --editable '.[test]'
	touch $@

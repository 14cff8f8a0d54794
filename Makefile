PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs bench

demo: .venv/installed
	$(BIN)/diffopt compare quickstart

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed
	$(INSTALL) --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy diffopt tasks

docs: .venv/installed
	$(INSTALL) --editable '.[docs]'
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest -m commands tests/test_docs.py
	PATH=$(abspath $(BIN)):$$PATH jupyter execute notebooks/*.ipynb

bench: .venv/installed
	$(INSTALL) --editable '.[bench]'
	# torchsort compiles against the installed torch, and would try CUDA if it found nvcc.
	PATH=/usr/bin:/bin $(INSTALL) --no-build-isolation torchsort
	$(BIN)/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[test]'
	touch $@

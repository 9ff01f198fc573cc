PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test soak bench lint

run: .venv/runtime.stamp
	exec $(BIN)/compsuite run --init

test: .venv/dev.stamp
	$(BIN)/pytest -q -n 3

soak: .venv/dev.stamp
	COMPSUITE_SOAK=1 $(BIN)/pytest -q -n 2 -rP --show-capture=stdout --timeout 3600 \
		tests/faults tests/verify/test_exhaustive.py

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ONLY)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/runtime.stamp

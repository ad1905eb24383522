# Each target sets up what it needs in .venv. The README says what each system must have.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: deep demo test test-deep lint bench

demo: .venv/installed
	$(BIN)/truetune demo --out "runs/demo-$$(date +%Y%m%d-%H%M%S)"

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

# PyTorch is large, so `make test` leaves out the tests that need it, and the slow ones.
test-deep: deep .venv/installed-dev
	$(BIN)/pytest -q -n auto -m "deep or slow"

deep: | $(BIN)/python
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable ".[deep]"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# NAMES="sweep audit" runs only those.
bench: deep .venv/installed-bench
	$(BIN)/python -m benchmarks $(NAMES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

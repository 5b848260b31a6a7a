PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest

.PHONY: demo test lowest newest lint docs wheel bench

demo: $(VENV)/.base
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

# Many tests start processes, which would each compile the source where Python writes no bytecode.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q streamlearn
	$(BIN)/pytest --numprocesses auto $(ARGS)

# Only the product's dependencies are held at their bounds. The tools of the dev extra get the newest that fit.
# botocore, which only the tests need, refuses the newest python-dateutil, so that is left open.
# Old libraries use what their own, newer dependencies have deprecated, which is no failure.
lowest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: pyproject.toml \
		$(addprefix --extra ,dask kafka pandas plot postgres river sklearn) --no-emit-package python-dateutil \
		> $(LOWEST)/bounds.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/bounds.txt --compile-bytecode \
		--editable ".[dev]"
	PYTEST_ADDOPTS="-W ignore::DeprecationWarning" $(LOWEST)/bin/pytest --numprocesses auto $(ARGS)

newest: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" .ci/newest $(VENV) --numprocesses auto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.base
	$(BIN)/python scripts/cli_reference.py

wheel: $(VENV)/.dev
	$(BIN)/python -m tests.stress.install wheel

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Every target sets itself up, given only Python 3.11 or later and make.
PYTHON ?= python3
BIN := .venv/bin
# CI uses its installation once, and so compiles only the modules that it imports.
BYTECODE := $(if $(CI),,--compile-bytecode)
INSTALL := $(BIN)/python -m uv pip install --quiet $(BYTECODE) --python $(BIN)/python -c constraints.txt

# Without bytecode, each worker process would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run install test test-all lint studies benchmarks api pins

run: .venv/installed
	$(BIN)/lampost run $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

test-all: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

studies: .venv/installed-dev
	$(BIN)/python workflows/all_studies.py $(ARGS)

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/run_all.py $(ARGS)

api: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python tests/release/api_page.py docs/api.md

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[dev]'
	touch $@ .venv/installed

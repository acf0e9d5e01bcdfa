# Each target installs what it needs into .venv, given only Python 3.11+ and make.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraint constraints.txt
# The tests' own JDK, if the machine had none.
export PATH := $(CURDIR)/.venv/jdk/bin:$(PATH)

.PHONY: demo test test-slow chaos bench lint test-programs constraints

demo: .venv/.runtime
	@TICKBOOK_HOME=.demo exec $(BIN)/tickbook up --demo

test: test-programs
	$(BIN)/pytest -n 3 --dist loadfile

# The chaos runs go by themselves, since they need most of two cores to keep up with their ticks.
test-slow: chaos
	$(BIN)/pytest -m slow -n 3 --dist loadfile --ignore tests/chaos

chaos: test-programs
	$(BIN)/pytest -m slow -rP tests/chaos

bench: .venv/.dev
	$(BIN)/python -m benchmarks.throughput
	$(BIN)/python -m benchmarks.ticks
	$(BIN)/python -m benchmarks.start_lag

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-programs: .venv/.dev
	$(BIN)/python -m tests.support.programs .venv/jdk

# Pins new dependencies and keeps the other pins. UPGRADE=--upgrade moves them all.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate $(UPGRADE) --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Tickbook needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	@echo "Creating .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Tickbook"
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing Tickbook and its development tools"
	@$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime

# Each target sets up what it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check benchmarks screenshots

demo: .venv/installed
	@$(BIN)/llmtop demo

# Real tests that judge a speed get a core each, and are dealt out singly. Those that need more run alone.
# Where Python is told to keep no bytecode, it would compile llmtop at each start, and the tests in each worker.
test: export PYTHONDONTWRITEBYTECODE =
test: .venv/installed-dev
	$(BIN)/pytest -q -n 4 --dist loadgroup -m "not real or untimed"
	$(BIN)/pytest -q -n 2 --maxschedchunk 1 -m "real and not untimed and not alone"
	$(BIN)/pytest -q -m "alone and not untimed"

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Takes over an hour. NAMES picks some, as in: make benchmarks NAMES="peer report"
benchmarks: .venv/installed-dev
	scripts/install-programs
	$(BIN)/python -m benchmarks $(NAMES)

screenshots: .venv/installed-dev
	$(BIN)/python -m scripts.screenshots

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "llmtop needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

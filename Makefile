# Needs only Python 3.11+, git and make. Everything else is installed under .venv and the user's cache.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.runs
	$(BIN)/planyard demo

test: .venv/.develops
	$(BIN)/coverage erase
	$(BIN)/python -m compileall -q planyard tests
	TMPDIR=$${TMPDIR:-$$(.ci/scratch)} $(BIN)/coverage run -m pytest -q -n 4 --dist loadfile
	$(BIN)/coverage combine -q
	$(BIN)/coverage report

lint: .venv/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.develops: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/.runs

# Every target sets up what it needs in .venv, so each works alone in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
SUITE ?= f32

.PHONY: run test bench lint

run: $(VENV)/.has-demo
	$(BIN)/python -m tools.demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

bench: $(VENV)/.has-bench
	$(BIN)/python -m tools.bench $(SUITE)

# mypy reads the types of the packages that the integrations import.
lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

# Every target sets up what it needs in .venv, so each works alone in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LOWEST ?= build/lowest
SUITE ?= f32
WINDOWS_TESTS = $(addprefix tests/,core runtime pooling convolution functional integrations/onnx/test_starting.py) \
	'tests/test_docs.py::test_the_code_runs[README.md]'

.PHONY: run test test-lowest test-windows bench lint

run: $(VENV)/.has-demo
	$(BIN)/python -m tools.demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

# The same tests on the oldest releases that pyproject.toml allows. ARGS replaces pytest's arguments.
test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/python -m pytest -q $(or $(ARGS),-n 2 --dist worksteal)

# On Windows Python, under Wine.
test-windows:
	tools/windows-python -m pytest -q $(or $(ARGS),$(WINDOWS_TESTS))

# OpenVINO's one other dependency is telemetry.
bench: $(VENV)/.has-bench
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps openvino
	$(BIN)/python -m tools.bench $(SUITE)

# Ruff's cache misses a file that has moved. mypy reads the types of the packages that the integrations import.
lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff format --check .
	$(BIN)/ruff check --no-cache .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(BIN)/python -m compileall -q src  # as pip does, unless the install is editable
	touch $@

$(LOWEST)/.ready: pyproject.toml tools/lowest.py
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m tools.lowest > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check \
		--constraint $(LOWEST)/constraints.txt --editable ".[test]"
	touch $@

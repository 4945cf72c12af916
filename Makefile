PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test-unit test test-system lint benchmark install docs

demo: install
	$(BIN)/wardround run pbc

test-unit: install
	$(PYTEST) tests/unit

test: install
	$(PYTEST) tests/unit tests/commands

test-system: install
	$(PYTEST) tests/system

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/pip install --quiet -c constraints.txt -e '.[benchmarks]'
	$(BIN)/python benchmarks/speed.py

docs: install
	$(BIN)/python docs/reference.py

# pip compiles the libraries but not an editable source, and nor does Python where
# PYTHONDONTWRITEBYTECODE is set.
install: $(VENV)/.installed
	@$(BIN)/python -m compileall -q platform strategies scenarios

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

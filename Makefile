# Each target sets up what it needs in a venv of its own.
PYTHON ?= python3
VENV ?= .venv
ROS ?= ros
PIP_OPTIONS ?=
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.has-$(ROS)
	$(BIN)/replay-buffer demo $(ARGS)

test: $(VENV)/.has-$(ROS) $(VENV)/.has-test
	$(BIN)/python -m pytest -n 3 --dist worksteal --timeout 240 $(ARGS)

lint: $(VENV)/.has-$(ROS) $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-$(ROS)
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/pip install --quiet --no-deps tianshou
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)
	touch $(VENV)/COLCON_IGNORE

$(VENV)/.has-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet $(PIP_OPTIONS) --editable ".[$*]"
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := examples/digits

.PHONY: demo test lint api docs

demo: $(VENV)/has-headrace
	$(BIN)/python $(DEMO)/chalk.py build/demo/chalk
	$(BIN)/headrace run $(DEMO)/digits.pb build/demo/one.png --pixel-range 0..1 --labels $(DEMO)/labels.txt
	$(BIN)/headrace finetune $(DEMO)/digits.pb build/demo/chalk --pixel-range 0..1 -o build/demo/chalk.hr
	$(BIN)/headrace run build/demo/chalk.hr build/demo/one.png

test: $(VENV)/has-dev-tools
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4

lint: $(VENV)/has-dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: $(VENV)/has-dev-tools
	$(BIN)/python docs/tools/make_api.py
	$(BIN)/python docs/tools/make_ops.py
	$(BIN)/python docs/tools/make_layer_types.py

docs: $(VENV)/has-dev-tools
	$(BIN)/mkdocs build --strict

$(VENV)/has-headrace: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/has-dev-tools: $(VENV)/has-headrace
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	touch $@

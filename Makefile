PYTHON ?= python3
BIN := .venv/bin
# A strict editable install links each file, so a file added or removed needs a new one.
FILES := $(shell find sdk runtime targets training converters -type f -not -name '*.pyc' | sort | cksum | cut -d' ' -f1)

.PHONY: demo test lint

demo: .venv/base-$(FILES)
	@$(BIN)/edgecap demo

test: .venv/dev-$(FILES)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/dev-$(FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p edgecap
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e . --config-settings editable_mode=strict
	@touch $@

# torch goes in first, so that no other requirement pulls in a different build.
.venv/dev-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[dev]' --config-settings editable_mode=strict
	@touch $@
